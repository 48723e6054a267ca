"""The types of the JSON documents that the commands print.

A document is an `Envelope` together with its command's body, or with a `Failure`. The published
JSON Schema is generated from these types. Every object in it allows further fields, so a check
may put a new detail into its findings without declaring it here.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal, NotRequired

from typing_extensions import TypeAliasType, TypedDict  # pydantic needs these on Python 3.11

from ctcaudit.report.codes import CODES, Severity


class About:
    """A field's description, and any JSON Schema keywords that its Python type cannot express."""

    def __init__(self, description: str = "", **keywords: Any) -> None:
        self.keywords = {"description": description, **keywords} if description else keywords

    def __get_pydantic_json_schema__(self, schema: Any, handler: Callable[[Any], Any]) -> Any:
        return handler(schema) | self.keywords


Count = Annotated[int, About(minimum=0)]
Positive = Annotated[int, About(minimum=1)]
Code = TypeAliasType("Code", Annotated[str, About(enum=list(CODES))])
Unit = Literal["samples", "features", "pixels"]
Notes = Annotated[list[str], About("Caveats that are not faults.")]
ShownSettings = Annotated[
    dict[str, Any], About("What was given or inferred. For people; keys vary with the input.")
]
Passed = Annotated[bool, About("Whether the gates let the run pass. It is absent before 0.3.0.")]
LabelLength = Annotated[Count | None, About("Tokens in the label.")]
Repeats = Annotated[Count | None, About("Equal adjacent pairs of token ids.")]
MinFrames = Annotated[Count | None, About("label_length + repeats.")]
Frames = Annotated[int | None, About("The model's output length.")]


class Tool(TypedDict):
    """The program that wrote the document."""

    name: Literal["ctcaudit"]
    version: str


class Envelope(TypedDict):
    """The fields that every document opens with."""

    schema_version: Literal[1]
    tool: Tool
    command: Annotated[str | None, About("Null if no known command was named.")]
    ok: Annotated[bool, About("The command ran, and there is no error finding.")]


class ErrorEntry(TypedDict):
    """Why the command could not run, and what to do about it."""

    message: str
    hint: str | None


class Failure(TypedDict):
    """The body of a document when the command could not run."""

    ok: Literal[False]
    error: ErrorEntry


class SplitSummary(TypedDict):
    """The numbers of samples and hours that --write-clean kept and rejected."""

    clean: Annotated[Count, About("Samples that --write-clean keeps.")]
    rejected: Annotated[Count, About("Samples that it drops.")]
    clean_hours: float | None
    rejected_hours: float | None
    rejected_by_code: NotRequired[Annotated[dict[str, int], About("Why rows were rejected.")]]


class Summary(TypedDict):
    """An audit's counts. They are exact, also where the list of findings is capped."""

    samples: Annotated[Count, About("feasible + infeasible + unjudged.")]
    feasible: Annotated[Count, About("Samples with at least min_frames frames.")]
    infeasible: Annotated[Count, About("Samples with fewer.")]
    unjudged: Annotated[Count, About("Samples whose frames or label are unknown.")]
    errors: Annotated[Count, About("Error findings, listed or not.")]
    warnings: Annotated[Count, About("Warning findings, listed or not.")]
    omitted: Annotated[Count, About("Findings that are counted but not listed.")]
    by_code: Annotated[dict[Code, Positive], About("Findings of each code that occurred.")]
    suppressed: NotRequired[
        Annotated[Count, About("Findings silenced by --select, --ignore or a baseline.")]
    ]
    skipped: NotRequired[Annotated[Count, About("Rows that the trainer drops; outside samples.")]]
    loss: NotRequired[
        Annotated[float | None, About("The reduced loss; null if any sample's is, or for none.")]
    ]
    split: NotRequired[SplitSummary]
    left_out: NotRequired[Annotated[list[str], About("What was not checked, on purpose.")]]
    repeated_rows: NotRequired[Annotated[Count, About("Exact repeats of a row in its manifest.")]]
    decisions: NotRequired[Annotated[dict[str, int], About("The decisions, counted by kind.")]]
    scored: NotRequired[Annotated[Count, About("Samples that the model was run on.")]]
    threshold: NotRequired[
        Annotated[float, About("The misfit above which a sample is suspect-label.")]
    ]
    span_threshold: NotRequired[
        Annotated[float, About("The evidence above which one span makes a sample suspect-label.")]
    ]
    reversed: NotRequired[Annotated[bool, About("The labels were ranked in reverse order.")]]
    reduction: NotRequired[Literal["mean", "sum", "none", "batch-mean"]]


class SpanEntry(TypedDict):
    """A stretch of a sample where its label and the model disagree."""

    label: Annotated[str, About("What the label has there. It may be empty.")]
    decoded: Annotated[str, About("What the model reads or hears there. It may be empty.")]
    start_frame: Count
    end_frame: Annotated[Count, About("One past the last frame.")]
    cost: Annotated[float | None, About("The log-probability that the label loses there.")]
    start_seconds: NotRequired[Annotated[float, About("From the start of the sample.")]]
    end_seconds: NotRequired[float]
    start_pixel: NotRequired[Annotated[float, About("From the left edge of the line image.")]]
    end_pixel: NotRequired[float]
    text: NotRequired[Annotated[str, About("The transcript's own words there.")]]
    start_char: NotRequired[Annotated[Count, About("Where `text` starts, in code points.")]]
    end_char: NotRequired[Count]


class FindingDetails(TypedDict, total=False):
    """The details that several codes share."""

    label_length: LabelLength
    repeats: Repeats
    min_frames: MinFrames
    frames: Frames
    position: Annotated[int | None, About("The place in the label, from 0.")]
    frame: Annotated[int | None, About("The frame concerned, from 0.")]
    token: Annotated[str, About("The token that a finding about the dataset concerns.")]
    count: Annotated[Count, About("How often it occurs.")]
    decoded: Annotated[str, About("The greedy decoding of a suspect sample.")]
    spans: Annotated[list[SpanEntry], About("Where a suspect label is wrong, worst first.")]
    text: Annotated[str, About("The transcript as the dataset has it.")]
    cause: Annotated[str, About("The cause of labels-mismatch, where a test shows it.")]
    reason: Annotated[str, About("Why a character is odd. For people; its wording may change.")]


class FindingEntry(FindingDetails):
    """One fault. Its code may add further fields with the numbers behind the message."""

    code: Code
    severity: Severity
    id: Annotated[str | None, About("The sample's id; null for the whole dataset.")]
    index: Annotated[Count | None, About("The sample's position, from 0.")]
    file: Annotated[str | None, About("The manifest, as typed.")]
    line: Annotated[Positive | None, About("The physical line where the row starts.")]
    message: Annotated[str, About("For people; its wording may change.")]
    hint: Annotated[str, About("What to do.")]


class SampleLoss(TypedDict, total=False):
    """The fields that a sample has only if the model's scores are available."""

    loss: Annotated[float | None, About("Unreduced. Null unless finite; 0 under --zero-infinity.")]
    status: Literal["invalid", "nan", "inf", "ok"]
    misfit: Annotated[float | None, About("How badly the label fits; samples are ranked by it.")]
    cer: Annotated[float | None, About("The decoding's error rate against the label.")]
    decoded: Annotated[str | None, About("The greedy decoding.")]


class SampleEntry(SampleLoss):
    """One sample, with its counts and its verdict."""

    id: Annotated[str, About("The id column, else the media path, else the index.")]
    index: Annotated[Count, About("The position, from 0, across manifests.")]
    file: NotRequired[Annotated[str | None, About("The manifest. Only explain gives it.")]]
    line: NotRequired[Annotated[Positive | None, About("Its line. Only explain gives it.")]]
    label_length: LabelLength
    repeats: Repeats
    min_frames: MinFrames
    frames: Frames
    feasible: Annotated[bool | None, About("Whether the frames suffice; null if unknown.")]


class TokenCountEntry(TypedDict):
    """One token of the dataset's labels, and the first row that has it."""

    token: str
    count: Count
    file: str | None
    line: Positive | None


class AuditBody(TypedDict):
    """The fields that the documents of check, loss and score share."""

    settings: ShownSettings
    notes: Notes
    passed: NotRequired[Passed]
    summary: Summary
    findings: Annotated[
        list[FindingEntry], About("The whole dataset's first, then in index order.")
    ]
    tokens: NotRequired[Annotated[list[TokenCountEntry], About("The rarest first.")]]


class CheckBody(AuditBody):
    """The document of check. It lists the samples only under --all."""

    samples: NotRequired[list[SampleEntry]]


class LossBody(AuditBody):
    """The document of loss or score."""

    samples: list[Annotated[SampleEntry, About(required=["loss", "status"])]]


class TrainingSummary(Summary):
    """The counts of a run. A sample counts once, at its worst, if its index is known."""

    calls: Annotated[Count, About("Calls of a CTC loss, in all processes.")]
    infinite: Annotated[Count, About("Infinite losses, each time that they occurred.")]
    hidden: Annotated[Count, About("Those of them that zero_infinity turned into 0.")]
    nan: Annotated[Count, About("NaN losses, each time that they occurred.")]
    exit_code: NotRequired[Annotated[Count, About("The program's own, under run.")]]


class Ranking(TypedDict, total=False):
    """The fields that --rank gives a training sample. Its suspect-label has some of them too."""

    rank: Annotated[Positive | None, About("1 is the label that is likeliest to be wrong.")]
    misfit: Annotated[float | None, About("How badly the label fits; above 1 it is suspect.")]
    loss: Annotated[float | None, About("The mean over its visits.")]
    split: Annotated[str | None, About("training or validation; each is ranked on its own.")]
    visits: Annotated[Count | None, About("The calls of a loss that the ranking rests on.")]
    shared_by: Annotated[Count | None, About("About how many unnamed samples have this label.")]


class TrainingFindingEntry(FindingEntry, Ranking):
    """A fault met in training. Its index is that in the user's dataset, or null if untraced."""

    dataset: NotRequired[Annotated[str | None, About("The class of the user's dataset.")]]
    candidates: NotRequired[Annotated[list[int], About("The indices that it may have.")]]
    path: NotRequired[Annotated[str, About("The media path that the dataset holds.")]]
    times: NotRequired[Annotated[Positive, About("The calls of a loss that had this fault.")]]
    label: NotRequired[Annotated[list[int], About("The ids that reached the loss.")]]


class TrainingSampleEntry(Ranking):
    """One sample of the user's dataset, when it had the fewest frames to spare."""

    id: str | None
    index: Count | None
    dataset: str | None
    label_length: LabelLength
    repeats: Repeats
    min_frames: MinFrames
    frames: Frames
    feasible: bool | None
    text: NotRequired[Annotated[str | None, About("The label as text, under --rank.")]]
    decoded: NotRequired[Annotated[str | None, About("The model's reading, under --rank.")]]


class TrainingBody(TypedDict):
    """The document of run, and of ctcaudit.torch.audit. It lists the samples only under --all."""

    settings: ShownSettings
    notes: Notes
    passed: NotRequired[Passed]
    summary: TrainingSummary
    findings: list[TrainingFindingEntry]
    samples: NotRequired[list[TrainingSampleEntry]]


class CandidateEntry(TypedDict):
    """One frame rule with one tokenizer. Its counts of samples mean what they do in check."""

    name: Annotated[str, About("The candidate, for people.")]
    tokenizer: str
    arguments: Annotated[list[str], About("The flags that give this setting to check.")]
    mean_frames: Annotated[float | None, About("Per sample; the fewer, the coarser.")]
    samples: Count
    feasible: Count
    infeasible: Count
    unjudged: Count
    skipped: Count
    lost: Annotated[Count, About("infeasible + skipped.")]
    lost_share: Annotated[float | None, About("lost / (lost + feasible).")]
    hours: float | None
    lost_hours: float | None
    within_limit: bool


class PlanBody(TypedDict):
    """The document of plan."""

    settings: ShownSettings
    notes: Notes
    max_loss: Annotated[float, About("--max-loss as a share of 1.")]
    candidates: Annotated[list[CandidateEntry], About("The coarsest first.")]
    recommended: CandidateEntry | None


class TokenEntry(TypedDict):
    """One token of the explained label."""

    token: str
    id: Annotated[int | None, About("Null without a vocabulary.")]
    repeat: Annotated[bool, About("Whether its id equals the one before.")]


class StageEntry(TypedDict):
    """The size of the input after one stage of the frame rule."""

    stage: str
    size: Count


class FixEntry(TypedDict):
    """The smallest change that makes an infeasible sample feasible."""

    frames: Annotated[Count, About("The frames that are lacking.")]
    unit: Unit | None
    add: Annotated[
        int | None, About("The least input to add; null if none helps, or it is unknown.")
    ]
    seconds: float | None


class DecodingEntry(TypedDict):
    """The model's greedy decoding, beside the label."""

    ids: list[int]
    text: str
    label_text: str
    cer: float


class PathStepEntry(TypedDict):
    """The frames that the best path spends on one token, or on one blank."""

    position: Annotated[
        Count, About("Of the token in the label; for a blank, of the token after it.")
    ]
    token: Annotated[str | None, About("Null for a blank.")]
    start: Annotated[Count, About("The first frame.")]
    stop: Annotated[Count, About("One past the last frame.")]
    confidence: Annotated[float | None, About("Its mean probability on those frames.")]
    cost: Annotated[float | None, About("Minus the sum of its log-probabilities there.")]
    decoded: Annotated[list[str], About("The greedy decoding of those frames.")]


class BestPathEntry(TypedDict):
    """The label's most probable alignment."""

    loss: Annotated[float | None, About("Of the best path alone.")]
    spans: list[PathStepEntry]
    costliest: list[PathStepEntry]


class ExplainBody(TypedDict):
    """The document of explain. A manifest gives stages and fix; scores give the last three."""

    settings: ShownSettings
    notes: Notes
    sample: SampleEntry
    findings: list[FindingEntry]
    tokens: list[TokenEntry]
    stages: NotRequired[list[StageEntry]]
    fix: NotRequired[FixEntry | None]
    decoding: NotRequired[DecodingEntry | None]
    alignment: NotRequired[BestPathEntry | None]
    spans: NotRequired[Annotated[list[SpanEntry], About("Where label and model disagree.")]]


class ModelEntry(TypedDict):
    """One frame rule."""

    name: str
    summary: str | None
    unit: Unit
    sample_rate: int | None
    stages: Annotated[str, About("As --model takes them.")]
    frames_per_second: float | None
    fixed_frames: int | None
    blank: Annotated[int | str | None, About("An id, or 'last'.")]
    notes: Notes


class StageKindEntry(TypedDict):
    """One kind of stage that --model takes."""

    example: str
    meaning: str


class ModelsBody(TypedDict):
    """The document of models."""

    models: list[ModelEntry]
    stage_kinds: NotRequired[
        Annotated[list[StageKindEntry], About("Given with the list of all presets.")]
    ]


class BackendEntry(TypedDict):
    """The outcome of one back end's self-test."""

    name: str
    status: Literal["ok", "unavailable", "failed"]
    message: str
    hint: str | None


class DoctorBody(TypedDict):
    """The document of doctor."""

    versions: dict[str, str]
    threads: Count
    backends: list[BackendEntry]


BODIES: dict[str, type] = {
    "check": CheckBody,
    "loss": LossBody,
    "score": LossBody,
    "run": TrainingBody,
    "audit": TrainingBody,
    "plan": PlanBody,
    "explain": ExplainBody,
    "models": ModelsBody,
    "doctor": DoctorBody,
}
