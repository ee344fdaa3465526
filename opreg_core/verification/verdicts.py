"""How a check gives its verdict: it returns, or it raises."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable

from opreg_core.doctor.redaction import hide_secrets
from opreg_core.errors import OpregError, error_chain
from opreg_core.verification.results import CheckResult, CheckStatus

_LONGEST_DETAIL = 500


class Verdict(Exception):
    status: CheckStatus


class Fault(Verdict):
    status = "failed"


class Suspicion(Verdict):
    status = "warning"


class Skip(Verdict):
    status = "skipped"


def judge(
    check: str, step: Callable[[], object], sample: str | None = None, variant: str | None = None
) -> CheckResult:
    try:
        step()
    except Verdict as verdict:
        return CheckResult(check, verdict.status, hide_secrets(str(verdict)), sample, variant)
    except (Exception, SystemExit) as error:
        trace = hide_secrets("".join(traceback.format_exception(error)))
        return CheckResult(check, "failed", error_text(error), sample, variant, trace)
    return CheckResult(check, "passed", "", sample, variant)


def error_text(error: BaseException) -> str:
    """One line on an error: opreg's own words if it has any, or else the start of the root cause."""
    chain = list(error_chain(error))
    cause = next((link for link in chain if isinstance(link, OpregError)), chain[-1])
    # Dynamo's hints are the same for every error.
    paragraphs = re.split(r"\n\s*(?:\n|Hint: )", hide_secrets(str(cause)).strip())
    text = " ".join(paragraphs[0].split())
    if len(text) > _LONGEST_DETAIL:
        text = f"{text[:_LONGEST_DETAIL]}..."
    return text if isinstance(cause, OpregError) else f"{type(cause).__name__}: {text}".removesuffix(": ")
