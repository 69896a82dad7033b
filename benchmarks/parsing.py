"""CPU time to parse a chat request and find its outputs: python -m benchmarks.parsing"""

import json
import time

from raypruner.apis.conversation import Conversation

TURNS, LINES, REPEATS = 50, 100, 200


def request(in_codex_json):
    items = [{"role": "user", "content": "Fix the parser."}]
    for turn in range(TURNS):
        output = "".join(f"    value_{line} = parse(tokens[{turn}], {line})\n" for line in range(LINES))
        script = f'const r = await tools.exec_command({{cmd:"cat f{turn}.py"}}); text(r);'
        text = json.dumps({"chunk_id": "a1", "output": output}, separators=(",", ":")) if in_codex_json else output
        blocks = [{"type": "input_text", "text": one} for one in ("Script completed\nWall time 1\nOutput:\n", text)]
        items.append({"type": "custom_tool_call", "call_id": f"c{turn}", "name": "exec", "input": script})
        items.append({"type": "custom_tool_call_output", "call_id": f"c{turn}", "output": blocks})
    return json.dumps({"model": "m", "input": items})


def main():
    for name, body in (("plain outputs", request(False)), ("outputs in Codex's JSON", request(True))):
        started = time.process_time()
        for _ in range(REPEATS):
            Conversation(json.loads(body))
        print(f"{name}: {len(body) / 1000:.0f} KB in {(time.process_time() - started) / REPEATS * 1000:.1f} ms")


if __name__ == "__main__":
    main()
