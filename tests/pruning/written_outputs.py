"""These outputs were written for the tests, in the formats of tools that are not run to make `outputs/`.

A line that starts with `!` must stay, and one that starts with `~` must go. The mark is not part of the output.
"""

ERRORS = {
    "dotnet build": """\
~  Determining projects to restore, which takes a while...
!/repo/Shop/Cart.cs(12,20): error CS0103: The name 'rate' does not exist in the current context [/repo/Shop/Shop.csproj]
~/repo/Shop/Old.cs(3,7): warning CS0168: The variable 'e' is declared but never used [/repo/Shop/Shop.csproj]
!C:\\My Projects\\Shop\\Tax.cs(4,1): Fehler CS1002: ; erwartet. [C:\\My Projects\\Shop\\Shop.csproj]
!CSC : error CS5001: Program does not contain a static 'Main' method
!Build FAILED.
!    3 Error(s)
""",
    "dotnet test": """\
~  Passed Shop.Tests.CartTests.ThrowsErrorWhenEmpty [1 ms]
!  Failed Shop.Tests.CartTests.AppliesTax [12 ms]
!  Error Message:
!   Assert.Equal() Failure: Values differ
!Expected: 119
!Actual:   118
  Stack Trace:
!     at Shop.Tests.CartTests.AppliesTax() in /repo/Shop.Tests/CartTests.cs:line 21
~   at System.RuntimeMethodHandle.InvokeMethod(Object target, Void** arguments, Signature sig)
!Failed!  - Failed:     1, Passed:    40, Skipped:     0, Total:    41
""",
    "dotnet run": """\
!Unhandled exception. System.FormatException: The input string '12,50' was not in a correct format.
~   at System.Number.ThrowFormatException[TChar](ReadOnlySpan`1 value)
!   at Shop.Importer.Parse(String row) in /repo/Importer.cs:line 9
""",
    "link.exe main.obj": """\
!main.obj : error LNK2019: unresolved external symbol tax_rate referenced in function main
!main.exe : fatal error LNK1120: 1 unresolved externals
""",
    "clang main.o": """\
!Undefined symbols for architecture arm64:
!  "_tax_rate", referenced from:
!      _total in main.o
!ld: symbol(s) not found for architecture arm64
!ld.lld: error: undefined symbol: round_cents
!>>> referenced by cart.c:12
""",
    "LANG=fr_FR make": """\
!cart.c:4:14: erreur: « taux » non déclaré
!cart.c:9:2: ошибка: ожидалось «;»
!make: *** [Makefile:2 : all] Erreur 1
""",
    "mvn test": """\
~[INFO] Running org.example.shop.ErrorHandlingTest, which passes
![ERROR] /repo/src/main/java/Billing.java:[2,3] cannot find symbol
!  symbol:   class Money
![ERROR] org.example.CartTest.appliesTax -- Time elapsed: 0.01 s <<< FAILURE!
!org.opentest4j.AssertionFailedError: expected: <119> but was: <118>
~\tat org.junit.jupiter.api.AssertEquals.failNotEqual(AssertEquals.java:197)
!\tat org.example.CartTest.appliesTax(CartTest.java:31)
~\tat java.base/java.lang.reflect.Method.invoke(Method.java:568)
![ERROR] Tests run: 5, Failures: 1, Errors: 0, Skipped: 0
![INFO] BUILD FAILURE
""",
    "./gradlew build": """\
~w: file:///repo/src/Old.kt:3:9 Variable 'spare' is never used
!e: file:///repo/src/Cart.kt:12:20 Unresolved reference: rate
!e: /repo/src/Tax.kt: (4, 1): Expecting member declaration
!CartTest > appliesTax() FAILED
!    org.opentest4j.AssertionFailedError at CartTest.kt:31
!* What went wrong:
!Execution failed for task ':compileKotlin'.
!> Compilation error. See log for more details
""",
    "swift test": """\
!/repo/Sources/Shop/Cart.swift:12:20: error: cannot find 'rate' in scope
!/repo/Tests/CartTests.swift:9: error: -[CartTests testTax] : XCTAssertEqual failed: ("118") is not equal to ("119")
!Test Case '-[CartTests testTax]' failed (0.002 seconds).
""",
    "ruby test/cart_test.rb": """\
!  1) Failure:
!CartTest#test_tax [test/cart_test.rb:9]:
!Expected: 119
!  Actual: 118

!lib/cart.rb:4:in 'Integer#/': divided by 0 (ZeroDivisionError)
!\tfrom lib/cart.rb:9:in 'Cart#total'
~\tfrom /usr/lib/ruby/gems/3.3.0/gems/minitest-5.20.0/lib/minitest/test.rb:94:in 'run'
!2 runs, 2 assertions, 1 failures, 0 errors, 0 skips
""",
    "vendor/bin/phpunit": """\
!1) Shop\\CartTest::testTax
!Failed asserting that two arrays are equal.
--- Expected
+++ Actual
@@ @@
!-    'gross' => 119
!+    'gross' => 118

!/repo/tests/CartTest.php:21

!PHP Fatal error:  Uncaught TypeError: total(): Argument #1 must be of type int in /repo/src/Cart.php:7
!#0 /repo/src/Order.php(12): total('5')
!Tests: 4, Assertions: 4, Failures: 1.
""",
    "go test ./...": """\
~ok  \texample.org/shop/errors\t0.012s, and a little more text
!--- FAIL: TestTax (0.00s)
!    tax_test.go:14:
!        \tError Trace:\t/repo/tax_test.go:14
!        \tError:      \tNot equal:
!        \t            \texpected: 119
!        \t            \tactual  : 118
""",
    "bun test": """\
~(pass) cart > throws an error when it is empty [0.10ms]
!4 |   expect(gross(100)).toBe(119);
                         ^
!error: expect(received).toBe(expected)

!Expected: 119
!Received: 118

!      at <anonymous> (/repo/cart.test.ts:4:22)
!(fail) cart > applies tax [0.31ms]
! 1 fail
""",
    "./cart_test": """\
~[       OK ] Cart.ReportsAnErrorWhenItIsEmpty (0 ms)
!cart_test.cc:12: Failure
!Expected equality of these values:
!  Gross(100)
!    Which is: 118
!  119
![  FAILED  ] Cart.AppliesTax (0 ms)
""",
    "mix test": """\
!  1) test applies tax (CartTest)
!     test/cart_test.exs:5
!     left:  118
!     right: 119
""",
    "pylint shop": """\
!************* Module shop.cart
!shop/cart.py:3:0: W0611: Unused import os (unused-import)
!shop/cart.py:9: error: Incompatible return value type  [return-value]
!  /repo/shop/tax.py:4:12 - error: "rate" is not defined (reportUndefinedVariable)
""",
    "npx eslint .": """\
!C:\\My Projects\\shop\\cart.js
!  1:7  warning  'spare' is never used  no-unused-vars
""",
    "npx vitest run": """\
!AssertionError: expected { a: 1 } to deeply equal { a: 2 }

!- Expected
!+ Received
!+   error: the first value looks like an error
!+   "time": "2026-11-03",
!-   "gross": 119,
""",
    "go test -race": """\
!WARNING: DATA RACE
!Write at 0x00c000012345 by goroutine 7:
!  example.org/shop.Add()
!      /repo/cart.go:12 +0x44
""",
    "./configure": """\
!Checking for libssl... failed
""",
    "python import.py": """\
!Traceback (most recent call last):
!  File "/repo/import.py", line 3, in <module>
!    load(rows)
~  File "/usr/lib/python3.11/csv.py", line 111, in __next__
~    row = next(self.reader_of_the_library)
!shop.BadRow
""",
    "curl -s localhost/jobs": """\
  {
!    "id": "the-first-job-that-has-stopped",
!    "status": "failed"
  },
  {
~    "id": "the-one-job-that-has-gone-well",
    "status": "done"
  },
  {
!    "id": "the-second-job-that-has-stopped",
!    "status": "failed"
  }
""",
    "cargo clippy": """\
!warning: unneeded `return` statement
! --> src/lib.rs:3:5
""",
    "npx biome check": """\
!src/cart.ts:3:7 lint/correctness/noUnusedVariables ━━━━━━━━━━━━━━

!  × This variable is unused.
""",
    "shellcheck run.sh": """\
!In run.sh line 3:
!rm -r $dir/*
!      ^--^ SC2086 (info): Double quote to prevent globbing and word splitting.
""",
    "docker build .": """\
~#9 0.412 added 396 packages in eleven seconds, from the lock file
!#9 2.113 src/cart.ts(4,14): error TS2322: Type 'string' is not assignable to type 'number'.
!#9 2.114   Types of property 'cents' are incompatible.
""",
    "gh run view 7 --log-failed": """\
~test\tRun tests\t2026-11-03T02:17:10.1234567Z ok  \texample.org/shop/order\t0.012s
!test\tRun tests\t2026-11-03T02:17:11.1234567Z cart/cart.go:4:2: declared and not used: spare
""",
    "tail -500 logs/app.log": """\
~2026-11-03 02:17:09 INFO finished the import with 0 errors
!2026-11-03 02:17:10 ERROR the pool is exhausted
~2026-11-03 02:17:11 INFO served a request for /error/page
2026-11-03 02:17:12 ERROR the pool is exhausted
~2026-11-03 02:17:12.5 ERROR the pool is exhausted
!2026-11-03 02:17:13 ERROR the pool is exhausted
!2026-11-03 02:17:13 ERROR order 7 has no address
!{"time":"2026-11-03T02:17:14Z","level":"error","msg":"no route"}
!2026-11-03 02:17:15 오류 디스크가 가득 찼습니다
!2026-11-03 02:17:16 FEHLER Verbindung abgelehnt
""",
    "cat src/cart.go missing.go": """\
~\treturn fmt.Errorf("error: cannot open the file: %w", err)
~ValueError: this line stands in a string in the source
!cat: missing.go: No such file or directory
""",
    "git diff && go vet ./...": """\
diff --git a/a_test.go b/a_test.go
--- a/a_test.go
+++ b/a_test.go
@@ -1,2 +1,2 @@
~ FAILED: this line is in a file, and 3 failed before it
~+\tt.Fatal("error: the call has failed")
!./cart.go:9:2: unreachable code
""",
    "sed -n 1,90p cart.py; pytest -q": """\
~    raise ValueError("cannot read the file, it failed")
~    except ValueError as error:  # not found, or denied

!E       assert 118 == 119
!1 failed in 0.1s
""",
    "./migrate.sh; pytest": """\
!could not connect to the server on port 5432
============================= test session starts ==============================
~the handler logs this on purpose: cannot read the order
============================== 12 passed in 0.10s ==============================
""",
    "cargo test --no-fail-fast": """\
running 2 tests
!the client says: connection refused by 10.0.0.7
test result: FAILED. 1 passed; 1 failed; 0 ignored
running 0 tests
test result: ok. 0 passed; 0 failed; 0 ignored
""",
    "tail -300 worker.log": """\
!1793672230 ERROR the queue is gone
~1793672231 INFO served a request in good time
!9f3c2ab1 ERROR order 7 has no address
~9f3c2ab2 INFO served a request in good time
!fail: Microsoft.EntityFrameworkCore.Database.Command[20102]
!      Invalid column name 'Rate'.
~info: Microsoft.Hosting.Lifetime[14], listening on port 80
!2026-11-03 02:17:16 ERROR job 7 stopped; Warning: its lock is kept
!{"level":50,"time":1793672230,"msg":"no route"}
!2026/11/03 02:17:17 [emerg] 1#1: unknown directive "lisen"
""",
    "npm run ci": """\
!/repo/src/cart.js
!  1:7  warning  'spare' is never used  no-unused-vars

!ESLint found too many warnings (maximum: 0).
""",
    "./compile.sh": """\
!Billing.java:2: warning: [rawtypes] found raw type: List
!error: warnings found and -Werror specified
""",
    "npx prettier --check .": """\
![warn] src/the/first/file/that/is/not/formatted.ts
""",
    "npx next build": """\
!Failed to compile.

!./app/(shop)/[id]/page.tsx:4:7
!Type error: Type 'string' is not assignable to type 'number'.

!./app/cart/page.tsx
!Module not found: Can't resolve './rates'
""",
    "npx webpack": """\
!ERROR in ./src/cart.ts 4:14
!TS2322: Type 'string' is not assignable to type 'number'.
""",
    "npx esbuild a.ts": """\
!✘ [ERROR] Could not resolve "./rates"

!    src/cart.ts:1:21:
""",
    "go vet ./app/...": """\
!vet: cart/cart.go:4:2: undefined: rate
!/home/dev/My Projects/shop (old)/cart.go:9:2: unreachable code
""",
    "go test -mod=mod ./...": """\
!go: example.org/rates@v1.2.0: missing go.sum entry for go.mod file

!package example.org/shop/cart
!\timports example.org/shop/tax
!\timports example.org/shop/cart: import cycle not allowed
""",
    "dotnet test -v n": """\
~  Bestanden Shop.Tests.CartTests.IsEmptyAtFirst [1 ms]
!  Fehler Shop.Tests.CartTests.AppliesTax [12 ms]
!  Fehlermeldung:
!   Assert.AreEqual: Erwartet:<119>. Tatsächlich:<118>.
  Stapelverfolgung:
!     bei Shop.Tests.CartTests.AppliesTax() in C:\\repo\\CartTests.cs:Zeile 21.

!  失敗 Shop.Tests.CartTests.Rounds [3 ms]
!  エラー メッセージ:
!   合計が違います: 119 と 118

!  Con error Shop.Tests.CartTests.Ships [3 ms]
!  Mensaje de error:
!   Se esperaba <119>, pero es <118>.
""",
    "dotnet test --no-build": """\
!  Failed Shop.Tests.CartTests.AppliesTax(country: "DE") [12 ms]
!  Error Message:
!   Shouldly.ShouldAssertException : cart.Gross
!    should be
!119
!    but was
!118

!Additional Info:
!    the rate comes from the table
  Stack Trace:
!     at Shop.Tests.CartTests.AppliesTax() in /repo/CartTests.cs:line 21

!failed Shop.Tests.CartTests.Rounds (12ms)
!  Assert.That(total, Is.EqualTo(119))
!    Expected: 119
!    But was:  118
""",
    "dotnet format --verify-no-changes": """\
!/repo/Cart.cs(4,9): warning IDE0005: Using directive is unnecessary. [/repo/Shop.csproj]
""",
    "swift test --parallel": """\
~◇ Test appliesTax() started, as it was meant to.
!✘ Test appliesTax() recorded an issue at CartTests.swift:9:5: Expectation failed: (gross → 118) == 119
!Shop/Cart.swift:12: Fatal error: Unexpectedly found nil while unwrapping an Optional value

!Thread 0 crashed:

!  0 0x000055d0c1a2 Cart.total() + 52 in shop at /repo/Sources/Shop/Cart.swift:12:20

!** TEST FAILED **
""",
    "bundle exec rspec": """\
!  1) Cart applies tax
!     Failure/Error: expect(cart.rows).to match_array([1, 2])

!       expected collection contained:  [1, 2]
!       actual collection contained:    [1, 3]
!       the missing elements were:      [2]
!     # ./spec/cart_spec.rb:9:in 'block (2 levels) in <top (required)>'
""",
    "bundle exec rubocop": """\
!lib/cart.rb:4:3: C: [Correctable] Style/Not: Use ! instead of not.

!Gemfile:7:1: C: Bundler/OrderedGems: Gems should be sorted.

!bin/setup:3:1: W: Lint/Debugger: Remove the debugger entry point.
""",
    "mvn verify": """\
![ERROR] Failures:
![ERROR]   CartTest.appliesTax:31
!Expecting actual:
!  ["tea", "rice"]
!to contain exactly (and in same order):
!  ["tea", "salt"]
!but some elements were not found:
!  ["salt"]
~[INFO] Results of the other modules follow in a moment
![ERROR]   CartTest.mails:44
!Wanted but not invoked:
!mailer.send("bob");
!-> at org.example.CartTest.mails(CartTest.java:44)

!However, there was exactly 1 interaction with this mock:
!mailer.send("ann");
""",
    "java -jar shop.jar": """\
!APPLICATION FAILED TO START

Description:

!Parameter 0 of constructor in org.example.Cart required a bean of type 'Rates'.
""",
    "sbt test": """\
~[info] - rounds down, as it was always meant to
![info] - applies tax *** FAILED ***
![info]   118 did not equal 119 (CartSpec.scala:9)
""",
    "dart analyze": """\
!  error • Undefined name 'rate' • lib/cart.dart:4:9 • undefined_identifier
""",
    "vendor/bin/phpstan": """\
!  Line   src/Cart.php
 ------ -----------------------------------------
!  12     Undefined variable: $rate
!  19     Method Cart::total() should return int.
 ------ -----------------------------------------
""",
    "npx stylelint a.css": """\
!src/the/cart.css
!  3:5  ✖  Unexpected unknown property "colr"  property-no-unknown
""",
    "ctest": """\
~1/2 Test #1: rounds_down .......................   Passed    0.01 sec
!2/2 Test #2: applies_tax .......................***Timeout  30.01 sec
""",
    "cat a.c; ./a.out": """\
!bash: line 1:  4120 Segmentation fault      (core dumped) ./a.out

!terminate called after throwing an instance of 'std::out_of_range'
!  what():  vector::_M_range_check: __n (which is 3) >= this->size()
""",
    "./a.out": """\
!free(): double free detected in tcache 2

!Bus error (core dumped)
""",
    "cat cart.ts && npx tsc --locale ko": """\
!app/(shop)/cart.ts(4,14): 오류 TS2322: 형식을 할당할 수 없습니다.
""",
    "terraform validate": """\
╷
!│ Error: Unsupported argument
│
!│   on main.tf line 12, in resource "aws_instance" "web":
!│   12:   amii = "ami-1"
│
!│ An argument named "amii" is not expected here.
╵
""",
    "git diff --check": """\
!src/cart.ts:1: leftover conflict marker
""",
    "npx jest --coverage": """\
!Jest: "global" coverage threshold for lines (90%) not met: 71%
""",
    "./gradlew test": """\
!CartSpec > tax for DE FAILED
!    Condition not satisfied:

!    gross(100) == 119
!    |          |
!    118        false
!        at shop.CartSpec.tax for DE(CartSpec.groovy:9)
""",
    "cargo nextest run": """\
~        PASS [   0.003s] ledger tests::rounds_down_as_it_should
!        FAIL [   0.004s] ledger tests::adds_tax
!     TIMEOUT [  60.004s] ledger tests::waits
!     SIGSEGV [   0.104s] ledger tests::recurses
""",
    "cargo insta test": """\
!Snapshot: renders_invoice
!Source: src/lib.rs:12
!-old snapshot
!+new results
────────────┬───────────────────
!    1       │-gross 119
!          1 │+gross 118
""",
    "cargo fmt --check": """\
!Diff in /repo/src/lib.rs:12:
!-fn a(){}
""",
    "npx playwright test": """\
!  1) [chromium] › cart.spec.ts:4:5 › applies tax ─────────────

!    Error: expect(locator).toHaveText(expected) failed

     Locator: getByTestId('gross')
!    Expected string: "119"
!    Received string: "118"
!        at /repo/cart.spec.ts:7:42
""",
    "npx vite build": """\
![vite]: Rollup failed to resolve import "rates" from "/repo/src/cart.ts".

!error during build:
!src/cart.ts (1:9): "rate" is not exported by "src/tax.ts", imported by "src/cart.ts".
""",
    "npx ng build": """\
!Error: src/app/cart.component.html:3:9 - error NG8002: Can't bind to 'rate'.
""",
    "npx svelte-check": """\
!/repo/src/Cart.svelte:4:9
!Error: Type 'string' is not assignable to type 'number'. (ts)
""",
    "npx eslint -f compact .": """\
!/repo/src/cart.js: line 1, col 7, Error - 'rate' is not defined. (no-undef)
""",
    "npx oxlint": """\
!  x eslint(no-undef): 'rate' is not defined.
!   ,-[src/cart.js:1:7]
""",
    "npx ava": """\
!  ✘ [fail]: applies tax

   Difference (- actual, + expected):

!  - 118
!  + 119
""",
    "deno test": """\
!applies tax => ./cart_test.ts:3:6
!error: AssertionError: Values are not equal.


!    [Diff] Actual / Expected


!-   118
!+   119
""",
    "go test ./tax/...": """\
!  [FAILED] Expected
!      <int>: 118
!  to equal
!      <int>: 119
!  In [It] at: /repo/tax/tax_test.go:14 @ 11/03/26 02:17:09.1
""",
    "./catch_tests": """\
!/repo/cart_test.cpp:12: FAILED:
!  REQUIRE( gross(100) == 119 )
!with expansion:
!  118 == 119
""",
    "cmake -B out": """\
!CMake Error at CMakeLists.txt:9 (find_package):
!  By not providing "FindRates.cmake" in CMAKE_MODULE_PATH this project has

!  Could not find a package configuration file provided by "Rates" with any of
""",
    "cl /c cart.c": """\
!  2>C:\\Program Files (x86)\\shop\\cart.c(12): error C2065: 'rate': undeclared identifier
""",
    "dotnet restore": """\
!/repo/Shop.csproj : error NU1101: Unable to find package Rates.
!MSBUILD : エラー MSB1003: プロジェクトを指定してください。
""",
    "dotnet test -l console": """\
![xUnit.net 00:00:00.41]     Shop.Tests.CartTests.AppliesTax [FAIL]
![xUnit.net 00:00:00.41]       Assert.Equal() Failure: Strings differ
![xUnit.net 00:00:00.41]       Expected: "119"
![xUnit.net 00:00:00.41]       Actual:   "118"
[xUnit.net 00:00:00.41]       Stack Trace:
![xUnit.net 00:00:00.41]         /repo/CartTests.cs(21,0): at Shop.Tests.CartTests.AppliesTax()
""",
    "bin/rails test": """\
!Error:
!CartTest#test_tax:
!ActiveRecord::RecordInvalid: Validation failed: Rate can't be blank
!    app/models/cart.rb:4:in `total'
""",
    "bundle install": """\
!Bundler::GemNotFound: rates-1.2 is missing from every source
""",
    "xcodebuild test | xcbeautify": """\
!❌ /repo/Shop/Cart.swift:12:20: cannot find 'rate' in scope
!    ✖ testTax, XCTAssertEqual failed: ("118") is not equal to ("119")
""",
    "flutter test": """\
!00:01 +3 -1: applies tax [E]
!  Expected: <119>
!    Actual: <118>

!  test/cart_test.dart 9:5  main.<fn>
""",
    "sbt compile": """\
![error] -- [E007] Type Mismatch Error: /repo/Cart.scala:4:14
![error]   |   Found:    String
""",
    "mvn -B test": """\
![ERROR] org.example.CartTest.rounds -- Time elapsed: 0.01 s <<< ERROR!
!java.lang.NullPointerException
!\tat app//org.example.Cart.total(Cart.java:12)
!\tat org.example.Cart$Rows.lambda$sum$0(Native Method)
!\tSuppressed: java.io.IOException: the file was closed
""",
    "python manage.py check": """\
!ERRORS:
!shop.Order.rate: (fields.E304) Reverse accessor clashes with 'shop.Cart.rate'.
""",
    "pip install -r requirements.txt": """\
!ERROR: Cannot install shop and rates==1.2 because of conflicting dependencies.

!The conflict is caused by:
!    shop 4.2 depends on rates>=2
""",
    "pre-commit run -a": """\
~check yaml...............................................................Passed
!black....................................................................Failed
!- hook id: black
!- files were modified by this hook
""",
    "yamllint .": """\
!./deploy/app.yaml
!  4:3       error    wrong indentation: expected 4 but found 2  (indentation)
""",
    "psql -f a.sql": """\
!psql:a.sql:12: ERROR:  column "rate" does not exist
!LINE 1: select rate from orders
""",
    "ansible-playbook site.yml": """\
!TASK [Start the shop] **********************
!fatal: [web1]: FAILED! => {"msg": "no such unit"}
""",
    "bats test": """\
!not ok 2 applies tax
!# (in test file test/cart.bats, line 9)
!#   `[ "$output" = 119 ]' failed
""",
    "ghc Cart.hs": """\
!Cart.hs:(4,1)-(6,9): error: [GHC-83865]
!    • Couldn't match type ‘Int’ with ‘Bool’
""",
    "cat test-results/junit.xml": """\
!  <testcase classname="cart" name="applies tax" time="0.01">
!    <failure message="expected 119, got 118" type="AssertionError">
""",
}

STATE = {
    "kubectl get pods": """\
!NAME          READY   STATUS             RESTARTS      AGE
~cart-7d9f     1/1     Running            0             3h
!order-5c6b    0/1     CrashLoopBackOff   7 (40s ago)   3h
~stock-7d9f    1/1     Running            0             3h
!tax-66f8      1/2     Running            0             3h
!mail-1a2b     0/1     Pending            0             9m
""",
    "git status -sb": """\
!## main...origin/main [ahead 1, behind 2]
~ M src/a/long/path/to/a/changed/file.ts
!UU src/cart.ts
""",
    "git push": """\
! ! [rejected]        main -> main (fetch first)
""",
    "gh pr checks": """\
~lint\tpass\t20s\thttps://ci.example.org/runs/1
!test\tfail\t2m\thttps://ci.example.org/runs/2
""",
    "df -h": """\
!Filesystem      Size  Used Avail Use% Mounted on
~tmpfs            12G     0   12G   0% /dev/shm
!/dev/sda1        50G   49G  1.0G  98% /var
""",
    "systemctl status shop": """\
!     Active: failed (Result: exit-code) since Tue 2026-11-03
""",
    "cat src/cart.ts": """\
~const before = "a line that comes before the conflict";
!<<<<<<< HEAD
!const vat = 7; // the reduced rate, which applies to food
!=======
!const vat = 19; // the full rate, which applies to the rest
!>>>>>>> vat
~const after = "a line that comes after the conflict";
""",
    "git status --porcelain=v2": """\
!u UU N... 100644 100644 100644 100644 7898192 d6b2404 7f8f011 a.txt
""",
    "git branch -vv": """\
!* (no branch, rebasing vat) bc1c67f Raise the rate
~  main                      bc1c67f Raise the rate
""",
    "LANG=zh_CN git status": """\
!\t由他们删除：   src/order.ts
""",
    "kubectl describe pod order": """\
!    State:          Waiting
!      Reason:       RunContainerError
~    Image ID:       registry.example.org/order@sha256:0123456789abcdef
!    Ready:          False
!    Restart Count:  7
""",
    "kubectl get pods --no-headers": """\
~cart-7d9f     1/1     Running            0             3h
!tax-66f8      1/2     Running            0             3h
!mail-1a2b     0/1     InvalidImageName   0             9m
~seed-1a2b     0/1     Completed          0             9m
""",
    "kubectl get pvc,jobs": """\
!NAME      STATUS    VOLUME   CAPACITY
~data-a    Bound     pv-001   100000000000Gi
!data-b    Lost      pv-002   1Gi
""",
    "docker ps -a": """\
!CONTAINER ID   IMAGE      STATUS                 NAMES
~0a1b2c3d4e5f   shop:4.2   Up 3 hours (healthy)   cart
!1a1b2c3d4e5f   shop:4.2   Up 3 hours (Paused)    mail
!2a1b2c3d4e5f   shop:4.2   Dead                   tax
""",
    "helm list": """\
!NAME \tREVISION\tSTATUS         \tCHART
~cart \t7       \tdeployed       \tcart-4.2.0-and-more
!order\t9       \tpending-upgrade\torder-4.2.0
""",
    "npx prisma migrate status": """\
!Following migration have not yet been applied:
""",
    "pm2 list": """\
!│ id │ name  │ status  │
├────┼───────┼─────────┤
~│ 0  │ cart-of-the-shop  │ online  │
!│ 1  │ order │ errored │
""",
    "git stash pop": """\
!CONFLICT (content): Merge conflict in a.txt
""",
    "git status": """\
!You are currently bisecting, started from branch 'main'.
""",
    "kubectl get nodes": """\
!NAME     STATUS                     ROLES   AGE
~node-1   Ready                      worker  300d
!node-2   Ready,SchedulingDisabled   worker  3d
""",
    "kubectl get pods -o json": """\
!                "reason": "CrashLoopBackOff"
!            "ready": false,
""",
    "gh pr view --json mergeable,mergeStateStatus": """\
!  "mergeStateStatus": "DIRTY",
""",
    "gh run list": """\
~completed\tsuccess\tRaise the rate\tCI\tmain\tpush\t101\t2m
!completed\tfailure\tLower the rate\tCI\tmain\tpush\t102\t2m
""",
    "docker compose ps": """\
!shop-db-1   postgres:16   db   Exited (137) 2 minutes ago
""",
    "supervisorctl status": """\
!mail   BACKOFF   Exited too quickly
""",
}

# In these, the head keeps only the line that holds `wanted`.
CONTEXT = {
    "curl -s localhost/orders | jq .": """\
{
!  "orders": [
    {
~      "id": "the-first-order-which-is-not-needed",
      "note": "nothing"
    },
    {
~      "description": "a long field that says nothing of use",
!      "payment": {
~        "provider": "a long field that says nothing of use",
!        "state": "wanted"
      },
~      "remark": "another long field that says nothing of use",
!      "id": 1007
    }
  ]
}
""",
    "kubectl get deploy -o yaml": """\
!items:
- apiVersion: apps/v1
  metadata:
~    name: the-first-deployment-which-is-not-needed
- apiVersion: apps/v1
!  kind: Deployment
!  metadata:
~    creationTimestamp: "2026-11-03T02:17:11Z"
!    name: checkout
!  spec:
~    progressDeadlineSeconds: 600000000000
!    containers:
!    - image: shop/checkout:4.2
~      imagePullPolicy: IfNotPresentOnTheNode
!      name: api
!      limits:
~        ephemeral-storage: 1000000000000000
!        memory: wanted
""",
    "cat -n Cargo.lock": """\
     1\t[[package]]
~     2\tname = "the-first-package-which-is-not-needed"
!     3\t[[package]]
!     4\tname = "serde"
~     5\tchecksum = "0123456789abcdef0123456789abcdef"
!     6\tversion = "wanted"
""",
    "psql -c 'select * from orders'": """\
!  id  |  customer   | note
------+-------------+--------
~ 1000 | customer-40 | nothing of use
! 1001 | customer-60 | wanted
""",
    "mysql -t -e 'select * from orders'": """\
+------+-------------+----------------+
!| id   | customer    | note           |
+------+-------------+----------------+
~| 1000 | customer-40 | nothing of use |
!| 1001 | customer-60 | wanted         |
""",
    "cat orders.csv": """\
!id,customer,note
~1000,customer-40,nothing of any use to anyone
!1001,customer-60,wanted
""",
    "cat orders.tsv": """\
!id\tcustomer\tnote
~1000\tcustomer-40\tnothing of any use to anyone
!1001\tcustomer-60\twanted
""",
    "ps aux": """\
!USER       PID %CPU %MEM    VSZ   RSS TTY      STAT START   TIME COMMAND
~root         1  0.0  0.1 167744 11520 ?        Ss   Nov02   0:04 /sbin/init splash
!dev       4120 99.0 12.0 967744 91520 pts/1    R+   10:00  12:04 node wanted.js
""",
    "cat docs/limits.md": """\
!| Setting | Default |
| --- | --- |
~| `retries`, for every request that is made | 3 |
!| `timeout` | wanted |
""",
    "cat openapi.yaml": """\
!paths:
  /orders:
~    summary: a long field that says nothing of use
!  /orders/{id}:
~    summary: another long field that says nothing of use
!    get: !operation
~      description: a third long field that says nothing of use
!      operationId: wanted
""",
    "aws iam list-users": """\
[
  {
~    "email": "the-first-person@example.org",
    "role": "nothing"
  },
  {
!    "email": "the-second-person@example.org",
~    "remark": "a long field that says nothing of use",
!    "role": "wanted"
  }
]
""",
    "cat rates.json": """\
{
!  "the \\"old\\" rates" : {
~    "remark" : "a long field that says nothing of use",
!    "de" : "wanted"
  },
!  "new": {  // from 2026
~    "remark": "another long field that says nothing of use",
!    "de": "wanted"
  }
}
""",
    "git show main:deploy.yaml": """\
!services:
!  - name: api
~    image: registry.example.org/shop/api:4.2.0
!    ports: [
~      "a long entry that says nothing of any use",
!      "wanted"
    ]
""",
    "cat sales.csv": """\
!country,2024,2025,price [EUR]
~Germany and the lands around it,1000000,2000000,3
!France,1,2,wanted
""",
    "cat names.csv": """\
!key,text
~greeting,nothing of any use to anyone at all
!farewell,wanted
""",
    "cat export.csv": """\
!\ufeff"id", "customer name", "note"
~1000, "customer-40", "nothing of any use to anyone"
!1001, "customer-60", "wanted"
""",
    "sqlite3 -header a.db 'select * from t'": """\
!id|count(*)|note
~1000|3|nothing of any use to anyone at all
!1001|4|wanted
""",
    "npm outdated": """\
!Package   Current  Wanted  Latest  Location
~left-pad    1.0.0   1.3.0   1.3.0  node_modules/left-pad
!wanted      1.0.0   1.3.0   2.0.0  node_modules/wanted
""",
    "python report.py": """\
!     customer  cents                      note
~0  customer-1    100  nothing of use to anyone
!1  customer-2    200                    wanted
""",
    "psql -x -c 'select * from orders'": """\
-[ RECORD 1 ]------
~id   | the-first-order-which-is-not-needed
!-[ RECORD 2 ]------
!id   | 1001
~text | nothing of any use to anyone at all
!note | wanted
""",
    "grep -n -A3 limits deploy.yaml": """\
!12:    limits:
~13-      ephemeral-storage: 1000000000000000
!14-      memory: wanted
""",
    "docker stats --no-stream": """\
!CONTAINER ID   NAME   CPU %   MEM USAGE / LIMIT
~0a1b2c3d4e5f   cart   0.10%   100MiB / 2000000GiB
!1a1b2c3d4e5f   wanted 99.0%   1GiB / 2GiB
""",
    "cat pyproject.toml": """\
![tool.ruff.lint]  # see the docs
~preview = "a long value that says nothing of use"
!select = [
~    "a long entry that says nothing of any use at all",
!    "wanted",
]
""",
    "cat package-lock.json": """\
{
!  "packages": {
!    "node_modules/@scope/rates": {
~      "resolved": "https://registry.example.org/rates-1.2.tgz",
!      "version": "wanted"
""",
    "cat ci.yml": """\
!jobs:
!  build and test:
!    steps:
~      - name: Check out the source of the shop
!      - uses: actions/setup-go@v5
!        name: Set up
!        run: |
~          echo "a long line of the script, of no use"

!          echo wanted
""",
    "aws ec2 describe-instances --output yaml": """\
!Reservations:
!- Instances:
!  - AmiLaunchIndex: 0
~    Architecture: a long value that says nothing of use
!    InstanceId: i-0abc
!    State:
~      Code: 16000000000000000000000000000000000
!      Name: wanted
""",
    "Get-Process": """\
!Handles  NPM(K)    PM(K)     Id ProcessName
-------  ------    -----     -- -----------
~    100      10     1000   4120 something-of-no-use
!    200      20     2000   4121 wanted
""",
    "go tool cover; npx jest --coverage": """\
----------|---------|----------
!File      | % Stmts | % Branch
----------|---------|----------
~a-file-of-no-use.js |     100 |      100
!wanted.js |      10 |        0
""",
    "cat 売上.csv": """\
!番号,顧客,備考
~1000,customer-40,nothing of any use to anyone
!1001,customer-60,wanted
""",
    "ss -ltn": """\
!State  Recv-Q Send-Q Local Address:Port  Peer Address:Port
~LISTEN 0      4096       127.0.0.1:5432       0.0.0.0:*
!LISTEN 0      4096          wanted:6379       0.0.0.0:*
""",
}
