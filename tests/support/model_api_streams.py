"""A scripted answer as the bytes of either provider's event stream."""

import json

ERROR_KINDS = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
FINISH_REASONS = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}


def error_body(status, message, code=None):
    return {"type": "error", "error": {"type": ERROR_KINDS.get(status, "api_error"), "message": message, "code": code}}


def anthropic_stream(request, answer, usage):
    prompt_usage = {
        "input_tokens": usage["input"],
        "cache_read_input_tokens": usage["cache_read"],
        "cache_creation_input_tokens": usage["cache_write"],
    }
    message = {"id": "msg_scripted", "type": "message", "role": "assistant", "model": request.model, "content": []}
    closing = {"type": "message_delta", "delta": {"stop_reason": _stop_reason(answer)}}
    if not answer.no_usage:
        message["usage"] = prompt_usage | {"output_tokens": 1}
        closing["usage"] = {"output_tokens": usage["output"]}
    events = [{"type": "message_start", "message": message}, {"type": "ping"}]
    for index, (empty, deltas) in enumerate(_blocks(request, answer)):
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events = _as_scripted(answer, events, [closing, {"type": "message_stop"}])
    return b"".join(e if isinstance(e, bytes) else f"event: {e['type']}\n".encode() + _data(e) for e in events)


def _blocks(request, answer):
    if answer.thinking is not None:
        deltas = [{"type": "thinking_delta", "thinking": part} for part in _halves(answer.thinking)]
        deltas.append({"type": "signature_delta", "signature": request.signature(answer.thinking)})
        yield {"type": "thinking", "thinking": "", "signature": ""}, deltas
    if answer.text:
        yield {"type": "text", "text": ""}, [{"type": "text_delta", "text": part} for part in _halves(answer.text)]
    for call_id, (tool, raw) in zip(answer.ids, answer.calls, strict=False):
        deltas = [{"type": "input_json_delta", "partial_json": part} for part in _halves(raw)]
        yield {"type": "tool_use", "id": call_id, "name": tool, "input": {}}, deltas


def openai_stream(request, answer, usage):
    deltas = [{"role": "assistant", "content": ""}]
    if answer.thinking is not None:
        deltas += [{"reasoning_content": part} for part in _halves(answer.thinking)]
    deltas += [{"content": part} for part in _halves(answer.text) if part]
    for index, (call_id, (tool, raw)) in enumerate(zip(answer.ids, answer.calls, strict=False)):
        opening = {"index": index, "id": call_id, "type": "function", "function": {"name": tool, "arguments": ""}}
        deltas.append({"tool_calls": [opening]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": part}}]} for part in _halves(raw)]
    stop = _stop_reason(answer)
    closing = [chunk({}, FINISH_REASONS.get(stop, stop))]
    if request.body.get("stream_options", {}).get("include_usage") and not answer.no_usage:
        reported = {
            "prompt_tokens": request.input_tokens,
            "prompt_tokens_details": {"cached_tokens": usage["cache_read"]},
            "completion_tokens": usage["output"],
            "total_tokens": request.input_tokens + usage["output"],
        }
        closing.append(chunk({}) | {"choices": [], "usage": reported})
    events = _as_scripted(answer, [chunk(delta) for delta in deltas], [*closing, b"data: [DONE]\n\n"])
    return b"".join(event if isinstance(event, bytes) else _data(event) for event in events)


def chunk(delta, finish_reason=None):
    """One event of the chat format."""
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return {"id": "chat_scripted", "object": "chat.completion.chunk", "created": 0, "model": "m", "choices": [choice]}


def _as_scripted(answer, content, closing):
    if answer.events is not None:
        return answer.events
    if answer.cut in (True, "error"):
        return [*content, error_body(529, "Overloaded")]
    assert answer.cut in (False, None, "drop", "end"), f"cut={answer.cut!r} is none of 'error', 'drop' and 'end'"
    return content if answer.cut or answer.stall else content + closing


def _stop_reason(answer):
    return answer.stop or ("tool_use" if answer.calls else "end_turn")


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _data(event):
    return f"data: {json.dumps(event)}\n\n".encode()
