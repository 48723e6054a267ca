"""`ctcaudit loss`: each sample's loss, and the cause of each that is not finite."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ctcaudit.checks.backend_limits import BackendLimitCheck
from ctcaudit.checks.check import Check
from ctcaudit.checks.label_mismatch import LabelMismatchCheck
from ctcaudit.checks.label_quality import LabelQualityCheck
from ctcaudit.checks.suites import batch_checks
from ctcaudit.commands.auditing import audit
from ctcaudit.commands.caller import Caller
from ctcaudit.ctc.devices import parse_device
from ctcaudit.options.commands import LossOptions
from ctcaudit.report.findings import Finding
from ctcaudit.report.report import Report
from ctcaudit.report.samples import SampleStore
from ctcaudit.sources.arrays.source import SavedScores
from ctcaudit.sources.block import Block


def run(options: LossOptions, caller: Caller) -> Report:
    """Audit a saved batch, and return a report that lists every sample."""
    parse_device(options.device)
    ranks = options.rank or (options.threshold, options.span_threshold) != (None, None)
    source = SavedScores(options, ranks)
    checks = [*batch_checks(options.logits), _Mismatch(source, options.labels)]
    if options.backend_limits:
        checks.append(BackendLimitCheck(options.backend_limits, options.logits))
    if ranks:
        checks.append(LabelQualityCheck(options.threshold, options.span_threshold))
    else:
        checks.append(LabelMismatchCheck())
    return audit("loss", source, checks, replace(options, all=True), caller)


@dataclass
class _Mismatch(Check[Block]):
    """Report files that describe different samples as a finding, since training would fail too."""

    source: SavedScores
    file: str

    def finish(self, samples: SampleStore) -> Iterator[Finding]:
        if error := self.source.mismatch:
            yield Finding("length-mismatch", error.message, error.hint or "", file=self.file)
