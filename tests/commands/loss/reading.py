"""Ways to look at the result of `ctcaudit loss --json`."""


def losses(result):
    return [sample["loss"] for sample in result.json["samples"]]


def statuses(result):
    return [sample["status"] for sample in result.json["samples"]]


def codes(result):
    return [(finding["index"], finding["code"]) for finding in result.json["findings"]]


def finding(result, code):
    (found,) = [each for each in result.json["findings"] if each["code"] == code]
    return found


def refusal(result):
    assert result.code == 2
    error = result.json["error"]
    return f"{error['message']} {error['hint']}"
