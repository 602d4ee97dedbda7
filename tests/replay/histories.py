import json


def history(id, calls, pause_s=0, **fields):
    messages = [{"role": "user", "content": "Please.", "t": 0}]
    for turn, (tool, arguments, result) in enumerate(calls):
        call = {"id": "c", "function": {"name": tool, "arguments": json.dumps(arguments)}}
        messages += [
            {"role": "assistant", "tool_calls": [call], "t": turn * pause_s},
            {"role": "tool", "tool_call_id": "c", "content": result, "t": (turn + 1) * pause_s},
        ]
    return {"id": id, "messages": [*messages, {"role": "assistant", "content": "Done."}], **fields}


def looping(id, turns, **fields):
    return history(id, [("get", {}, "Error: sealed")] * turns, **fields)


def paging(id, turns, **fields):
    return history(id, [("get", {"page": n}, f"row {n}") for n in range(turns)], **fields)


def write(path, runs):
    path.write_text("".join(json.dumps(run) + "\n" for run in runs))
    return path
