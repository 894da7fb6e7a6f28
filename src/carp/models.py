"""Load pretrained models from the Hugging Face Hub or from a folder, without running their code."""

import functools
import hashlib
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from carp.errors import CarpError, first_line
from carp.storage import cache_dir, digest

FOLDER_MARK = "@"
PAGE = 4096

_quiet = threading.RLock()


@contextmanager
def quietly() -> Iterator[None]:
    """Without transformers' reports on loading and saving. Download bars still show."""
    from transformers import logging

    with _quiet:
        level = logging.get_verbosity()
        hook = logging.set_tqdm_hook(lambda make, args, options: make(*args, **options | {"disable": True}))
        logging.set_verbosity_error()
        try:
            yield
        finally:
            logging.set_tqdm_hook(hook)
            logging.set_verbosity(level)


def pretrained(kind: str, name: str, flag: str = "--lm local/ID", **options: Any) -> Any:
    """`transformers.KIND.from_pretrained(name)`, with one clear error that names the `flag` to change."""
    import transformers

    source = locate(name)
    mend = f"With {flag}, name a suitable model on huggingface.co that this machine can reach, or its folder."
    if is_model := kind.startswith("AutoModel"):
        options |= {"output_loading_info": True, "dtype": "auto"}
    try:
        with quietly():
            loaded = getattr(transformers, kind).from_pretrained(source, trust_remote_code=False, **options)
    except (OSError, ValueError, SafetensorError) as error:
        raise CarpError(f"Could not load the model {name!r} ({first_line(error)}). {mend}") from error
    if not is_model:
        return loaded
    if missing := sorted(key for key in loaded[1]["missing_keys"] if "pooler" not in key):
        raise CarpError(f"{name} is another kind of model: it has no weights for {missing[0]}. {mend}")
    return loaded[0]


def as_plain_text(text: str, tokenizer: Any) -> str:
    """The text with a space after the first character of each control token, which makes it ordinary text."""
    return _control_tokens(tokenizer).sub(r"\g<0> ", text)


@functools.lru_cache(maxsize=8)
def _control_tokens(tokenizer: Any) -> re.Pattern[str]:
    tokens = [token for token in tokenizer.get_added_vocab() if len(token.strip()) > 2 and not token[0].isalnum()]
    return re.compile("|".join(f"{re.escape(t[0])}(?={re.escape(t[1:])})" for t in tokens) or "(?!)")


def fingerprint(name: str) -> str:
    """Tells apart two checkpoints that go by one name, by the Hub's revision or a sample of the files."""
    from transformers.utils import cached_file

    source = locate(name)
    if not Path(source).is_dir():
        pretrained("AutoConfig", name)
        return digest(name, Path(cached_file(source, "config.json", local_files_only=True)).parent.name)
    sampled = hashlib.sha256()
    for file in sorted(file for file in Path(source).iterdir() if file.is_file()):
        size = file.stat().st_size
        with file.open("rb") as stream:
            for start in range(0, size, max(PAGE, size // 1024)):
                stream.seek(start)
                sampled.update(stream.read(PAGE))
    return sampled.hexdigest()[:16]


def portable(name: str) -> str:
    """A model's name as a program folder may hold it: a Hub id as it is, a path as `FOLDER@DIGEST`.

    The path itself stays in this user's cache, where `locate` finds it.
    """
    if not Path(name).is_dir():
        return name
    folder = Path(name).resolve()
    key = digest(folder)
    (cache_dir("models") / key).write_text(str(folder), encoding="utf-8")
    return f"{folder.name}{FOLDER_MARK}{key}"


def locate(name: str) -> str:
    """The Hub id or the path that `name` stands for."""
    folder, mark, key = name.rpartition(FOLDER_MARK)
    if not mark or not key.isalnum() or Path(name).is_dir():
        return name
    record = cache_dir("models") / key
    if not record.is_file() or not Path(path := record.read_text(encoding="utf-8")).is_dir():
        raise CarpError(
            f"This program was compiled with the model in a folder named {folder!r}, which is not here. "
            "Say where it is with --lm local/FOLDER, or with --masked-lm FOLDER for the concept method."
        )
    return path
