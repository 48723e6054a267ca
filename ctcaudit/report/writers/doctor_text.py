"""The text output of `ctcaudit doctor`."""

from ctcaudit.report.documents import DoctorBody
from ctcaudit.report.writers.layout import Palette, header, labelled


def render(body: DoctorBody, paint: Palette) -> str:
    """Format the versions, followed by a line for each back end."""
    styles = {"ok": paint.good, "unavailable": paint.dim, "failed": paint.error}
    lines = [*header("doctor", body["versions"], [], paint), ""]
    for backend in body["backends"]:
        status = styles[backend["status"]](backend["status"])
        lines += labelled(f"{backend['name']}: {status}: ", backend["message"], paint)
        if backend["hint"]:
            lines += labelled(f"    {paint.hint('hint:')} ", backend["hint"], paint)
    return "\n".join(lines)
