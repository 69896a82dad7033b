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
}
