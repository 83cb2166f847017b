"""Credentials, which must reach no output.

A secret can have any name and shape. So of an address and of a command line, only the parts that are known to be
needed are kept. In other text, secrets are recognised.
"""

import re
from collections.abc import Iterator

MASK = "***"
TO_FILL_IN = "YOUR-TOKEN"

_SECRET_NAME = (
    r"(?:(?<!pad_)(?<![be]os_)(?<!expected )token|secret|passw(?:or)?d|passphrase|signature|credentials?|cookie"
    r"|(?<!_by)[_-](?:key|pat|pwd?|pass|auth)|(?:api|access|secret|account|private) ?key|\b(?:sig|pwd))"
)
_VALUE = r"""(?:(?<=')[^'\n]+(?=')|(?<=")[^"\n]+(?=")|[^\s&'"]+)"""
_KNOWN_FORMS = (
    r"(?<=://)[^/\s]*(?=@)",
    r"""(?i)(?P<kept>(?:%3A|:)%2F%2F)[^\s'"<>`]+""",  # a percent-encoded address, whose parts cannot be told apart
    # user:password@host
    r"(?P<kept>(?<![\w/:.-])[\w.-]{1,100}:)[^\s:@/]{1,200}(?=@[\w-]+(?:\.[A-Za-z]|(?:\.[0-9]+){3}|:[0-9]{2,5}\b))",
    r"""(?i)(?P<kept>\b(?:authorization|cookie)\\?['"]?\s?[=:]\s?b?\\?['"]?)[^'"\n]+""",
    rf"""(?i)(?P<kept>{_SECRET_NAME}\\?['"]? {{0,40}}(?:=>|[=:])[ \t]{{0,40}}(?:b?\\?['"])?){_VALUE}""",
    rf"""(?i)(?P<kept>(?<![\w-])(?=-)[\w-]{{0,60}}{_SECRET_NAME}(?:['"],)?\s{{1,9}}['"]?)(?!--){_VALUE}""",
    r"(?P<kept>://[^/\s]{1,300}/(?:[^/\s]{1,100}/){0,3}?t/)(?!YOUR-TOKEN/)[^/\s]+(?=/)",  # conda's channel tokens
    r"(?P<kept>\b(?:Bearer|Basic) )[\w.~+/=-]{8,}",
    r"\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|nvapi-|wandb_v1_|pypi-Ag|xox[a-z]-|AKIA|ASIA|AIza)[\w-]{16,}",
    r"\beyJ[\w-]{8,}\.[\w.-]+",  # a JSON Web Token
    r"(?P<kept>-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)[^-]+",
)
_UNNAMED_FORMS = (
    # as Weights & Biases' keys are, or with digits all through it. In a path or a version it is a hash
    r"(?<![\w/\\.+-])(?:[0-9a-f]{32,}|(?=[a-z0-9]*[A-Z])(?=(?:[0-9]*[A-Za-z]+[0-9]){3})[A-Za-z0-9]{16,})(?![\w/\\-])",
    # letters and digits just after a word for a secret: "the password is ..."
    r"(?i)(?P<kept>\b(?:token|password|secret|key|login|auth)\b(?:\W{1,6}[a-z]{1,9})?[^\w/]{1,6})"
    r"(?=[a-z]*[0-9])(?=[0-9]*[a-z])[a-z0-9]{10,}(?![\w/])",
)

_URL = r"""(?i)\b[a-z][a-z0-9+]{1,15}://(?:[^\s'"<>`@]{0,300}@(?=[\w\[]))?(?:[^\s'"<>`]*[^\s'"<>`.,;:)\]\\])?"""
_REQUESTED_PATH = r"""(?P<kept>\burl: |\b(?:GET|HEAD|POST|PUT) )(?P<path>/[^\s'"]*)"""
"""As urllib3 and servers' logs give it, apart from its host."""
_PUBLIC_HOSTS = (
    r"(?:[\w-]+\.)*(?:pytorch\.org|pypi\.org|pythonhosted\.org|python\.org|numpy\.org|readthedocs\.io)"
    r"|(?:www|docs|pypi|developer|developer\.download)\.nvidia\.com|(?:conda\.)?anaconda\.org|repo\.anaconda\.com"
    r"|github\.com|raw\.githubusercontent\.com|gitlab\.com|huggingface\.co|hf\.co|data\.pyg\.org|download\.openmmlab\.com"
)
_FILE_NAME = r"[\w.%+-]+\.(?:whl|gz|bz2|xz|zst|zip|conda|git|txt|toml|ya?ml|json|html|py|pth?|bin|ckpt|safetensors)"
_PLAIN_FOLDER = r"(?:[-_.+~]?(?:[A-Z]?[a-z]{1,14}[0-9]{0,4}|[0-9]{1,10})(?=[-_.]|$)){0,6}"

_PYTHON = r"python[0-9.]{0,5}(?:\.exe)?"
_LAUNCHERS = (
    rf"{_PYTHON}|torchrun|deepspeed|accelerate launch|srun|sbatch|mpirun|mpiexec|bash|curl|wget|sshpass|docker \w+"
)
_OUTCOME = r"""['"`] (?:returned|timed out|died|failed|exited|not found)"""
_COMMAND_LINES = (
    # subprocess's errors, to the end of the line where that was cut short
    rf"""(?i)(?P<kept>\bcommand:? ['"`])(?P<command>.+?)(?={_OUTCOME}|$)""",
    # a list of arguments, as DeepSpeed's launcher and Hydra print one
    r"(?P<kept>(?:\bcmd|\bargv|\bargs|\bcommand|\boverrides) ?[=:] ?)(?P<command>\[['\"].*)",
    rf"""(?P<kept>)(?P<command>\[['"][^'"\s]{{0,300}}(?:{_LAUNCHERS})['"], .*?)(?={_OUTCOME}|(?<=['"]\]) |$)""",
    # the shell's word on a job that died, and other labels
    r"(?P<kept>(?:\(core dumped\)|\b[0-9]+ (?:Killed|Terminated|Aborted|Segmentation fault|Bus error|Illegal \w+))"
    r" +(?![ (])|\b(?:[Cc]ommand(?: failed| line)?|cmd(?:line)?) ?[=:] (?!\[)|unrecognized arguments: )(?P<command>.+)",
    # a well-known program with an option or a script, after any variables
    r"(?P<kept>)(?P<command>(?<![\w.-])(?:[A-Z_][A-Z0-9_]{0,99}=\S{0,999} +){0,30}"
    rf"(?:/\S{{0,300}}/)?(?:{_LAUNCHERS}) +"
    rf"(?:--?[a-zA-Z]|\S{{1,300}}\.(?:py|sh)\b).*?)(?={_OUTCOME}|`|$)",
    # any script with an option, and any quoted program with one, unless it is advice on what to install
    rf"(?P<kept>)(?P<command>(?<![\w./-])(?:\./[\w./-]+|[\w./-]+\.(?:py|sh)) +--?[a-zA-Z].*?)(?={_OUTCOME}|`|$)",
    r"""(?P<kept>(?<!\w)['"])(?!\S+ install )(?P<command>(?:[\w./-]+ ){1,4}--?[a-zA-Z][^'"\n]*)(?=['"])""",
    r"(?P<kept>\b(?:wandb|huggingface-cli|hf auth) )(?P<command>login [^`\n]+)",
)
_ARGUMENT = r"""'[^']*'|"[^"]*"|[^\s'",\[\]()]+"""
_SHELL_WORD = r"""(?:'[^']*'|"[^"]*"|\S)+"""
_COMPILERS = r"(?:.*[/\\-])?(?:g?cc|[gc]\+\+|clang(?:\+\+)?|nvcc|ptxas|ld|ldconfig|ninja|cl|which)(?:-[0-9]+|\.exe)?"
_PLAIN_ARGUMENT = (
    rf"[\w./\\:~-]+\.(?:py|sh)|(?:\S*/)?(?:{_LAUNCHERS})|install|launch|login|clone|run|pip|&&|\||[a-z_-]+==[0-9.]+"
)

_SECRET_VARIABLE = (
    r"(?:TOKEN(?!S|IZ)|SECRET|PASSW(?:OR)?D|PASSPHRASE|CREDENTIAL|COOKIE|(?:API|ACCESS|PRIVATE|AUTH)KEY)"
    r"|_(?:PASS|PWD|PW|PAT|CREDS?|O?AUTH|SESSION|CERT|SIGNATURE|LICEN[CS]E|LOGIN)(?:_|$)"
    r"|(?<!_CACHE)(?<!_PGO)_KEYS?(?!_FORMAT)(?:[_0-9]|$)"
)
_RANDOM = r"(?<![A-Za-z0-9])(?=[A-Za-z]*[0-9])(?=[0-9]*[A-Za-z])[A-Za-z0-9]{16}"
_TOKEN_STARTS = ("nvapi-", "hf_", "ghp_", "github_pat_", "glpat-", "sk-", "eyJ")


def without_secrets(text: str) -> str:
    """What another program printed, without its command lines' values, and as `without_private_paths` leaves it."""
    text = without_private_paths(text.replace("\\/", "/"))  # as JSON may spell an address
    for pattern in _COMMAND_LINES:
        text = re.sub(pattern, lambda found: found["kept"] + _outline(found["command"]), text, flags=re.MULTILINE)
    return _masked(_UNNAMED_FORMS, text)


def without_private_paths(text: str) -> str:
    """With each address cut to its `public_part`, and without tokens. For our own messages, which quote input."""
    text = re.sub(_URL, lambda found: public_part(found[0]), text)
    return without_tokens(re.sub(_REQUESTED_PATH, lambda found: found["kept"] + _file_only(found["path"]), text))


def without_tokens(text: str) -> str:
    """With `***` for each password, token and key that its name or its form gives away."""
    return _masked(_KNOWN_FORMS, text)


def _masked(patterns: tuple[str, ...], text: str) -> str:
    for pattern in patterns:
        text = re.sub(pattern, lambda found: found.groupdict().get("kept", "") + MASK, text)
    return text


def public_part(address: str) -> str:
    """The scheme, host and file name. The rest of the path stays only on public sites, and off the web."""
    scheme, separator, rest = address.partition("://")
    if not separator or scheme.endswith("file"):
        return address
    if pinned := re.fullmatch(r"(.*/.*)(@[0-9a-f]{7,64}|@v?[0-9]+(?:\.[0-9]+)*|@main|@master)(?:#.*)?", rest):
        return public_part(f"{scheme}://{pinned[1]}") + pinned[2]
    host, path = _host_and_path(rest)
    if re.search(r"(?i)(?:http|ftp|ws)s?$", scheme) and not re.fullmatch(_PUBLIC_HOSTS, host.lower()):
        path = _file_only(path)
    return f"{scheme}://{host}" + re.sub(r"^/t/[^/]+", f"/t/{MASK}", path)


def without_credentials(address: str) -> str:
    """An index that a plan is to install from. Folders that are plain words stay, and the rest are to be filled in."""
    scheme, separator, rest = address.partition("://")
    if not separator or scheme == "file":
        return address
    host, path = _host_and_path(rest)
    folders = re.sub(r"/t/[^/]+", f"/t/{TO_FILL_IN}", path).split("/")
    return f"{scheme}://{host}" + "/".join(
        each if re.fullmatch(_PLAIN_FOLDER, each) else TO_FILL_IN for each in folders
    )


def is_credential(name: str, value: str) -> bool:
    """Is the variable a password or a token? Whole words of its name count, so NCCL_IB_PKEY is none."""
    is_random = value.isalnum() and re.match(_RANDOM, value) and not re.fullmatch(r"[0-9a-f]+", value)  # nor a digest
    return bool(re.search(_SECRET_VARIABLE, f"_{name.upper()}") or value.startswith(_TOKEN_STARTS) or is_random)


def is_secret_variable(name: str, value: str) -> bool:
    """Is it a credential, or may its value hold one?"""
    if is_credential(name, value) or name.endswith(("_USER", "_USERNAME")) or "://" in value:
        return True
    if name.endswith(("PATH", "PRELOAD", "DEVICES")) or re.match(r"[/.~$]|[A-Za-z]:[/\\]", value):
        return False  # folders and GPUs are often named by hashes
    return bool(re.search(_RANDOM, value) or (re.search(r"[=@]|--", value) and without_tokens(value) != value))


def _host_and_path(address: str) -> tuple[str, str]:
    """Of what follows `://`. A password may hold `/` and `@`, and a line may end in the middle of one."""
    if not re.match(r"[\w-]+(?:\.[\w-]+)+(?::[0-9]+)?[/?#]", address):
        address = address.rpartition("@")[2]
    host, slash, path = re.split(r"[?#]", address)[0].partition("/")
    return re.sub(r":(?![0-9]+$)[^\]]*$", "", host), slash + path


def _file_only(path: str) -> str:
    folder, slash, name = re.split(r"[?#]", path)[0].rpartition("/")
    if re.fullmatch(_FILE_NAME, name):
        return f"/{MASK}/{name}" if folder else slash + name
    return f"/{MASK}" if folder or name else slash


def _outline(command: str) -> str:
    """A command line, or Python's list of one, with only its program, its script and the names of its options."""
    pattern = _ARGUMENT if re.match(r"\[|\(['\"]", command) else _SHELL_WORD
    words = [word.strip("'\"") for word in re.findall(pattern, command)]
    if words and re.fullmatch(_COMPILERS, words[0]) and not re.search(r"&&|[;|]", command):
        return command  # the options are what the error is about
    shown = _shown(words)
    return re.sub(pattern, lambda found: found[0].replace(found[0].strip("'\""), next(shown), 1), command)


def _shown(words: list[str]) -> Iterator[str]:
    program_seen, previous = False, ""
    for word in words:
        if named := re.match(r"[+~-]{0,2}[A-Za-z_][\w.-]*=(?=[^=])", word):
            yield named[0] + MASK
        elif word.startswith("-"):
            program_seen = True
            yield word if re.fullmatch(r"--[A-Za-z][\w.-]*|-.?", word) else word[:2] + MASK
        elif not program_seen:
            program_seen = True
            yield word if re.fullmatch(r"[\w./\\:~+-]+", word) else MASK
        elif previous == "-m" and re.fullmatch(r"[a-z_][a-z_.]*", word):
            yield word
        else:
            yield word if re.fullmatch(_PLAIN_ARGUMENT, word) else MASK
        previous = word
