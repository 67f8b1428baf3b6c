"""Which call corrects which failure, and when to give up."""

from dataclasses import replace

from lusser.agent.conversations import Conversation, ModelProposal

# The model is told of these, but they are not its mistakes.
_NOT_MISTAKES = ("approval_rejected", "approval_expired", "outcome_unknown")


def link(conversation: Conversation) -> None:
    """A failure is corrected by its tool's next call; a tool that does not exist, by any."""
    for any_tool in (False, True):
        for proposal in conversation.turn:
            for failed in conversation.unrepaired:
                fits = (
                    failed.failure == "unknown_tool" if any_tool else failed.tool == proposal.tool
                )
                if fits and proposal.repairs is None:
                    proposal.repairs, proposal.tries = failed.step, failed.tries + 1
                    conversation.unrepaired.remove(failed)
                    break


def send_back(conversation: Conversation, failed: ModelProposal, max_repairs: int) -> bool:
    """Note a failure for the model to correct. False if it has had all its tries."""
    if failed.failure in _NOT_MISTAKES:
        return True
    conversation.unrepaired.append(replace(failed, arguments="", observation="", inner=None))
    return failed.tries < max_repairs
