"""Every kind of finding. Reports, SARIF rules and the docs' list are made from this table."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Code:
    """One kind of finding: when it is given, why it matters, and the usual remedy."""

    name: str
    severity: Severity
    trigger: str
    explanation: str
    hint: str


_TABLE = (
    Code(
        "too-few-frames",
        "error",
        "The model emits fewer frames than the label needs.",
        "Each label takes one frame, and two equal neighbours need a blank frame between them. "
        "With fewer frames no alignment exists. torch gives inf, other libraries 0 or about 1e5.",
        "Check the transcript against the input, or drop the sample. If many fail, subsample "
        "less or use longer tokens.",
    ),
    Code(
        "input-too-short",
        "error",
        "The input is too short to give one output frame.",
        "The model's convolutions need a least number of samples or pixels. Below it most models "
        "crash, whatever the label.",
        "Drop the sample, or pad the input.",
    ),
    Code(
        "blank-in-label",
        "error",
        "The label contains the blank id.",
        "CTC reserves the blank for the gaps between labels. In a label it gives an infinite, "
        "negative or senseless loss. Padding that is counted as labels is the usual cause.",
        "Give the blank an id that no token uses, and keep padding out of the label lengths.",
    ),
    Code(
        "label-out-of-range",
        "error",
        "The label holds an id or token that the model has no output for.",
        "Most CTC kernels do not check ids, so they read other memory: the loss is garbage or "
        "the process crashes.",
        "Make the tokenizer and the model's output layer use the same vocabulary.",
    ),
    Code(
        "length-mismatch",
        "error",
        "The lengths do not fit the arrays.",
        "There must be one input length and one label length per sample, none past its array, "
        "and concatenated labels must number the sum of their lengths. Otherwise libraries give "
        "inf or 0, or crash.",
        "Pass the model's output lengths and the unpadded label lengths, one of each per sample.",
    ),
    Code(
        "nan-scores",
        "error",
        "A frame holds NaN or +inf, or is no distribution at all.",
        "The loss and gradient of that sample are NaN, and zero_infinity does not hide them. The "
        "fault lies before the loss.",
        "Look for silent or non-finite input, float16 overflow, a fully masked frame, or weights "
        "that an earlier infinite loss destroyed.",
    ),
    Code(
        "zero-probability",
        "error",
        "The label fits, but every alignment crosses a probability of exactly 0.",
        "A mask of -inf, or a softmax that underflowed before the log was taken, removed a class "
        "that the label needs. The loss is infinite.",
        "Use log_softmax rather than log(softmax), in float32, and do not mask classes that "
        "labels use.",
    ),
    Code(
        "unnormalized-scores",
        "error",
        "Scores given as probabilities or log-probabilities do not sum to 1.",
        "torch's ctc_loss uses its input as given. With logits or probabilities in place of "
        "log-probabilities the loss means nothing, and is often negative.",
        "Apply log_softmax over the class axis before the loss.",
    ),
    Code(
        "missing-media",
        "error",
        "The audio or image file does not exist.",
        "The trainer will crash on this row, or silently replace it.",
        "Fix the path, or name the folder that relative paths start from with --root.",
    ),
    Code(
        "unreadable-media",
        "error",
        "The file is not readable audio or a readable image.",
        "It is empty, damaged, or something else under a media name, such as a web page from a "
        "failed download.",
        "Fetch or convert the file again, or drop the sample.",
    ),
    Code(
        "truncated-media",
        "error",
        "The file ends before its header or its segment says it does.",
        "The model gets less input than the transcript covers, or the decoder fails.",
        "Fetch or copy the file again, or correct the segment.",
    ),
    Code(
        "bad-row",
        "error",
        "A row cannot be read.",
        "It has the wrong number of fields, a value of the wrong kind or broken text, so it "
        "cannot be judged. The other rows still are. Rows that the named toolkit could not load "
        "get one such finding together.",
        "Correct or remove the row.",
    ),
    Code(
        "length-unknown",
        "error",
        "Nothing gives the length of the input.",
        "The media is a URL, a command or an unsupported codec, and the manifest states no "
        "length. ctcaudit never opens URLs or runs commands that it finds in a manifest.",
        "Add a duration, num_samples or frames column, or point at local files.",
    ),
    Code(
        "not-scored",
        "error",
        "The score command could not run the model on the sample.",
        "Its media is a URL, a command or an unsupported codec, its crop has no place in the "
        "image, or the model failed on it. "
        "Nothing is known about how well its transcript fits.",
        "Point at local files. To accept the gap, give --ignore not-scored.",
    ),
    Code(
        "not-checked",
        "error",
        "A question that the command was asked has gone unanswered.",
        "For example, run saw no loss call or lost its records, or the model reads next to "
        "nothing, so that it cannot judge a label. The samples may be sound or not. --select, "
        "--max-errors and baselines do not silence this error.",
        "Remove the cause that the message names. To accept the gap, give --ignore not-checked.",
    ),
    Code(
        "step-failed",
        "error",
        "Your own code raises on this sample: the --model function, or the loading or the step "
        "in ctcaudit.torch.audit.",
        "Training will crash when it reaches the sample. An input that is too short for a "
        "convolution or for a time mask is the usual cause.",
        "Drop or pad the sample, or correct the code that raises.",
    ),
    Code(
        "mostly-unknown",
        "error",
        "Over half of the dataset's tokens are not in the vocabulary.",
        "The trainer drops them, or turns them all into one unknown token. The loss may fall, but "
        "the model learns nothing of the text. The usual cause is the wrong letter case. Tokens "
        "whose unknown-token findings are ignored or in the baseline do not count.",
        "Check that this is the model's vocabulary, and that the text is cleaned as it expects.",
    ),
    Code(
        "empty-label",
        "warning",
        "The label is empty.",
        "That is valid CTC and teaches the model to emit blanks, but it is usually a lost "
        "transcript, and TensorFlow aborts on it.",
        "Restore the transcript, or drop the sample unless it really holds nothing.",
    ),
    Code(
        "duplicate-id",
        "warning",
        "An earlier row has the same id.",
        "Toolkits that key samples by id keep only one of the rows, or stop.",
        "Remove the repeated row, or give it its own id.",
    ),
    Code(
        "duplicate-input",
        "warning",
        "An earlier row has the same input, with another label or in another manifest.",
        "Of two labels for one input, one is probably wrong. An input that is in two splits makes "
        "the test results look better than they are. --media full also finds copies of a file.",
        "Correct or remove one of the rows.",
    ),
    Code(
        "stale-decision",
        "warning",
        "A row of --decisions matches no single row of the dataset, and was not applied.",
        "The transcript has changed since the review, or several rows fit the decision.",
        "Review the sample again, or remove the decision from the file.",
    ),
    Code(
        "duration-mismatch",
        "warning",
        "The stated duration and the audio differ by over 0.1 s and 1%.",
        "Trainers batch and filter by the stated duration, while the model sees the audio.",
        "Recompute the durations, and check that the path names the right file.",
    ),
    Code(
        "bad-signal",
        "warning",
        "The audio is all zeros or holds NaN or infinite values, or the image is of one colour.",
        "Normalising such a clip divides by zero or spreads the NaN, and the loss is NaN. A blank "
        "image shows none of its label. Both are found by --media full.",
        "Drop the sample, or export its audio or image again.",
    ),
    Code(
        "unknown-token",
        "warning",
        "Transcripts hold a token that the vocabulary lacks.",
        "The trainer maps it to the unknown token, drops it, or skips the sample. The first two "
        "can create repeats, which need more frames.",
        "Add the token to the vocabulary, or mirror the trainer's cleaning with --normalize and "
        "--unknown.",
    ),
    Code(
        "mixed-unicode",
        "warning",
        "One letter is written both composed and decomposed.",
        "The two spellings look the same but are different labels, of different lengths.",
        "Normalise the transcripts to one form, such as NFC.",
    ),
    Code(
        "invisible-character",
        "warning",
        "Transcripts hold a character that cannot be seen, and the vocabulary does not list it.",
        "Control characters, no-break spaces, soft hyphens and direction marks come with text that "
        "was copied from documents or the web. Each takes a label that nothing in the input "
        "stands for. Joiners, and no-break spaces beside French punctuation or digits, are "
        "spelling, and are not counted.",
        "Remove it from the transcripts, or put a plain space in its place.",
    ),
    Code(
        "odd-character",
        "warning",
        "Transcripts hold a character that does not belong with the rest of the corpus.",
        "It is a letter of a script that the corpus hardly uses, U+FFFD, a private-use character, "
        "a digit in a few speech transcripts, or a rare look-alike of a common character. Each "
        "becomes a class that the model cannot learn.",
        "Replace it in the transcripts with the character or the words that were meant.",
    ),
    Code(
        "vocabulary-fault",
        "warning",
        "The vocabulary gives two tokens one id, or lists a token twice.",
        "Tokens that share an id cannot be told apart, and count as repeats. If one of them is "
        "the blank, labels break. A token that is listed twice leaves a class that is never "
        "trained. A space may share its id with the bar that stands for it.",
        "Give each token one id of its own.",
    ),
    Code(
        "odd-media",
        "warning",
        "A fifth of the clips or fewer have another number of channels than the rest.",
        "A loader that expects one channel may crash on such a clip, or take its channels for "
        "samples or for time. That can happen hours into an epoch.",
        "Convert the clip, or make sure that the loader mixes its channels.",
    ),
    Code(
        "frames-suspect",
        "warning",
        "The frames column gives over 90 frames per second, or a stated duration is far too long "
        "for its label.",
        "Few models emit that many. The column probably counts input frames or samples, or the "
        "durations are in milliseconds. Either makes every label seem to fit.",
        "Name the model with --model, or supply its output lengths.",
    ),
    Code(
        "blank-suspect",
        "warning",
        "The blank may not be the id that is assumed.",
        "torch and Keras 3 put the blank first; NeMo and older Keras put it last. With the "
        "wrong one, a model never learns.",
        "State the blank with --blank first, last or an id.",
    ),
    Code(
        "looks-like-probs",
        "warning",
        "The scores are probabilities, or were before one more softmax.",
        "A second softmax flattens probabilities, so the loss stays high "
        "and the model barely learns.",
        "Remove the model's last softmax, or pass --input probs if these are meant as "
        "probabilities.",
    ),
    Code(
        "lengths-suspect",
        "warning",
        "The input lengths seem not to be the model's output lengths.",
        "They equal the label lengths or the batch size, or they cover at most half of the "
        "frames, as when they were subsampled twice. The loss ignores all later frames, so "
        "labels fail or the model cannot learn.",
        "Pass each sample's number of output frames. Divide by the model's stride only once.",
    ),
    Code(
        "padding-suspect",
        "warning",
        "The label lengths seem to count padding, or to cut a label off.",
        "Padding with a real class's id is learnt as text, and each repeat of it takes two "
        "frames. A length of 0 on a row that holds a label teaches the model to emit nothing.",
        "Pass each label's length without its padding.",
    ),
    Code(
        "reversed-labels",
        "warning",
        "The scores fit the reversed labels clearly better than the labels.",
        "CTC reads frames and labels in the same order. Labels of a right-to-left script in "
        "logical order, or a flipped input, run against the frames, and the loss stays high.",
        "Reverse the labels into the order of the frames, or flip the input.",
    ),
    Code(
        "suspect-label",
        "warning",
        "The transcript fits the model's output far worse than the others do.",
        "The loss is finite, but the transcript probably has a wrong, missing or extra word, or is "
        "another sample's, or the input is cut short. Its spans say where.",
        "Compare the input with its transcript, then correct or drop the sample.",
    ),
    Code(
        "labels-mismatch",
        "warning",
        "The model confidently reads something that contradicts most labels.",
        "The fault is in the whole dataset, not in single samples: the labels may be those of "
        "other rows, their ids may be shifted by one, or their letter case may not be the model's.",
        "Compare a few inputs with their labels, and check the vocabulary.",
    ),
    Code(
        "untranscribed-input",
        "warning",
        "A recording holds speech that its transcript lacks.",
        "align skipped that stretch, so that the words around it keep their times. In training, "
        "it would teach the model to ignore speech.",
        "Add the words to the transcript, or cut the recording with --write-segments.",
    ),
    Code(
        "may-not-fit",
        "warning",
        "The verdict depends on something that cannot be known.",
        "Either the label fits but could fail, as with another attention mask or spelled-out "
        "numbers, or it fails a length that is only an estimate. Cleaning keeps the sample.",
        "Watch this sample in training, or drop it to be safe.",
    ),
    Code(
        "dropped-by-trainer",
        "warning",
        "The trainer leaves some rows out without a word.",
        "A filter such as max_duration or max_text_length removes them before the loss. They "
        "cannot make it infinite, but the model never learns from them.",
        "If the loss of these rows is not meant, change the setting in the trainer.",
    ),
    Code(
        "tight-fit",
        "warning",
        "The label fits with fewer spare frames than --margin.",
        "Any augmentation that shortens the input will make it infeasible.",
        "Pad the input, or keep this sample out of speed perturbation and cropping.",
    ),
    Code(
        "label-too-long",
        "warning",
        "The label is longer than --max-label-length.",
        "Trainers with such a limit silently drop or replace the sample.",
        "Split the sample, or raise the trainer's limit.",
    ),
    Code(
        "rate-outlier",
        "warning",
        "Labels per second are far from the dataset's median (--outliers).",
        "That is the usual sign of a swapped or partial transcript.",
        "Compare the input with its transcript, then correct or drop the sample.",
    ),
    Code(
        "backend-limit",
        "warning",
        "The library named by --backend-limits cannot take this sample.",
        "cuDNN and warp-ctc limit the label length. They refuse the batch, or torch silently "
        "hands it to a slower kernel.",
        "Split the sample, or use a CTC implementation without that limit.",
    ),
)

CODES = {code.name: code for code in _TABLE}
