"""The span attributes that the tracer writes and the collector reads.

The `gen_ai.*` names are OpenTelemetry's. They are spelled out here because the SDK's own
constants for them are deprecated.
"""

LOW_CONFIDENCE_THRESHOLD = 0.70
SCOPE = "lusser"  # the instrumentation scope of the tracer's spans

OPERATION = "gen_ai.operation.name"
INVOKE_AGENT = "invoke_agent"
EXECUTE_TOOL = "execute_tool"
CHAT = "chat"
ERROR_TYPE = "error.type"  # on a step, its failure kind

# On every span of a run, so that a run whose own span never arrives still has a name.
RUN_ID = "lusser.run.id"
AGENT = "gen_ai.agent.name"
VERSION = "lusser.agent.version"
TASK = "lusser.task"

# On any span whose times only put it in order: the collector shows them as null.
START_UNKNOWN = "lusser.start_unknown"
DURATION_UNKNOWN = "lusser.duration_unknown"

# On the run's span.
CONVERSATION = "gen_ai.conversation.id"
PRINCIPAL = "lusser.principal"
INPUT = "lusser.input"
OUTPUT = "lusser.output"
SUCCESS = "lusser.success"  # the application's own verdict
EXPECTED_TOOLS = "lusser.expected_tools"  # a list of names; empty means "change nothing"
RUN_ATTRIBUTE_PREFIX = "lusser.attributes."
ENDING = "lusser.run.ending"  # completed, stopped, failed, cancelled or waiting
REASON = "lusser.run.reason"  # the limit that stopped it, or the exception's type
EXPIRES_AT = "lusser.run.expires_at"  # Unix seconds at which a waiting run is abandoned
UNREAD = "lusser.unread"  # of an imported run: a name for each call that could not be read
PLAN = "lusser.plan"  # an event, with PLAN_STEPS and, when it replaces a plan, PLAN_REASON
PLAN_STEPS = "lusser.plan.steps"
PLAN_REASON = "lusser.plan.reason"

# On a step's span. Spans of one run with the same STEP and TOOL are one step.
TOOL = "gen_ai.tool.name"
CALL_ID = "gen_ai.tool.call.id"
ARGUMENTS = "gen_ai.tool.call.arguments"  # JSON text, still valid JSON when cut
RESULT = "gen_ai.tool.call.result"
STEP = "lusser.step"
STATUS = "lusser.step.status"  # ok, failed or waiting
CONFIDENCE = "lusser.confidence"
CONFIDENCE_SOURCE = "lusser.confidence_source"
CONFIDENCE_SIGNALS = "lusser.confidence_signals"
CONFIDENCE_THRESHOLD = "lusser.confidence_threshold"
LOW_CONFIDENCE = "lusser.low_confidence"
ATTEMPTS = "lusser.attempts"  # 0 when a guard refused the call
REPLAYED = "lusser.replayed"
FALLBACK = "lusser.fallback"
APPROVAL_ID = "lusser.approval.id"
INVALID_ARGUMENTS = "lusser.invalid_arguments"  # the names of the arguments at fault
REPAIRS = "lusser.repairs"  # the STEP of the failed call that this one corrects
POLLING = "lusser.tool.polling"
READ_ONLY = "lusser.tool.read_only"  # whether the tool only looks things up; absent if unknown
CALL_FINGERPRINT = "lusser.call.fingerprint"  # keyed, of the exact tool and arguments
RESULT_FINGERPRINT = "lusser.result.fingerprint"  # keyed, of the exact result or error
GUARDS = "lusser.guards"  # a list of "guard: decision", in the order they were made
ATTEMPT = "lusser.attempt"  # an event for each failed attempt, with ERROR_TYPE

# On a model call's span.
MODEL = "gen_ai.request.model"
PROVIDER = "gen_ai.provider.name"
RESPONSE_ID = "gen_ai.response.id"
FINISH_REASONS = "gen_ai.response.finish_reasons"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
CACHE_READ_TOKENS = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS = "gen_ai.usage.cache_write.input_tokens"
CACHE_WRITE_1H_TOKENS = "lusser.usage.cache_write_1h.input_tokens"  # part of the cache writes
INPUT_MESSAGES = "gen_ai.input.messages"  # the whole history, or only what is new
OUTPUT_MESSAGES = "gen_ai.output.messages"
SYSTEM_INSTRUCTIONS = "gen_ai.system_instructions"
TOOL_DEFINITIONS = "gen_ai.tool.definitions"
COST = "lusser.cost_usd"  # stands in place of the price list's figure

# A verdict travels as a span of this name, with RUN_ID and SUCCESS, so that every trace format
# can carry it. The collector keeps it in `verdicts`, judged at the span's start.
VERDICT = "lusser.verdict"
VERDICT_SOURCE = "lusser.verdict.source"  # person or program
VERDICT_BY = "lusser.verdict.by"
VERDICT_NOTE = "lusser.verdict.note"
VERDICT_WITHDRAWN = "lusser.verdict.withdrawn"  # true, in place of a success

# A score travels in the same way. The collector keeps it in `scores`.
SCORE = "lusser.score"
SCORE_NAME = "gen_ai.evaluation.name"
SCORE_VALUE = "gen_ai.evaluation.score.value"  # a number or a boolean
SCORE_LABEL = "gen_ai.evaluation.score.label"
SCORE_COMMENT = "gen_ai.evaluation.explanation"
SCORE_STEP = "lusser.score.step"
SCORE_SPAN = "lusser.score.span_id"  # the span that was scored, where no step is named
SCORE_SOURCE = "lusser.score.source"  # program, user or person
SCORE_BY = "lusser.score.by"
