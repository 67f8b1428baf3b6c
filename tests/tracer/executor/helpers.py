import json
import time

KEY = "sk-proj-" + "a1B2c3D4" * 5


def until(condition, seconds=30):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.005)


def told(step):
    """What the model reads of a step that did not succeed."""
    return json.loads(step.observation)


def spans_of(captured, operation):
    return [s for s in captured.spans if s.attributes.get("gen_ai.operation.name") == operation]


def endings(captured):
    return [span.attributes["lusser.run.ending"] for span in spans_of(captured, "invoke_agent")]


def exported(captured):
    return "".join(span.to_json() for span in captured.spans)
