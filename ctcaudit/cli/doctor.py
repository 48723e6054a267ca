"""ctcaudit doctor"""

from dataclasses import asdict

from ctcaudit.cli.document import DocumentFlags, emit
from ctcaudit.cli.groups import option_groups
from ctcaudit.cli.progress import progress_on_stderr
from ctcaudit.writers import layout


@option_groups
def doctor(output: DocumentFlags) -> None:
    """Show versions and devices, and test each back end against the reference.

    Exits 1 if a back end gives a wrong number. Having no GPU is not a fault.

    Examples:
      ctcaudit doctor
    """
    from ctcaudit.audits import doctor as audit
    from ctcaudit.support.cores import available_threads

    with progress_on_stderr() as progress:
        versions, backends = audit.versions(), audit.backends(progress)

    def text(paint: layout.Palette) -> str:
        styles = {"ok": paint.good, "unavailable": paint.dim, "failed": paint.error}
        lines = [*layout.header("doctor", versions, [], paint), ""]
        for state in backends:
            label = f"{state.name}: {styles[state.status](state.status)}: "
            lines += layout.labelled(label, state.message, paint)
            if state.hint:
                lines += layout.labelled(f"    {paint.hint('hint:')} ", state.hint, paint)
        return "\n".join(lines)

    body = {
        "versions": versions,
        "threads": available_threads(),
        "backends": [asdict(state) for state in backends],
    }
    emit(output, "doctor", body, text, ok=all(state.status != "failed" for state in backends))
