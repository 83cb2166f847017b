from envaudit.model.findings import Prediction, Repair
from envaudit.rules.case import Case
from envaudit.rules.rule import Hit, Outcomes, rule


@rule(
    "torch/broken-interpreter",
    "The environment's Python does not start",
    needs=["damage"],
    remedy="Restore that Python, or make the environment again. In an image, keep the Python that the venv was made "
    "from in the last stage. If the venv runs only inside a container, audit that with --image or --root.",
    symptoms=[
        Prediction(
            "bin/python: bad interpreter: No such file or directory",
            r"python[\d.]*: bad interpreter|bin/python[\d.]*\"?: (stat \S+ )?(no such file or dir|permission denied)",
        )
    ],
    sources=["https://docs.python.org/3/library/venv.html#how-venvs-work"],
)
def broken_interpreter(case: Case) -> Outcomes:
    """A venv holds no Python of its own, only a link to the one that made it, or a copy that needs that one's standard
    library. An upgrade can remove that Python, and copying the venv to another machine or image leaves it behind.
    """
    if case.env.damage and (why := case.env.damage.unstartable):
        repair = Repair("manual", f"Restore the Python of {case.env.python.prefix}, or make that environment again")
        yield Hit("error", broken_interpreter.title, [why], from_files=True, repairs=[repair])
