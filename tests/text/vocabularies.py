"""Small tokenizer files in the styles of XTTS and DL-Art-School."""

import json
import string

CHARACTERS = string.ascii_lowercase + "!'(),-.:;?" + "äéüçñ¿" + "дажь"


def write_vocabulary(path, added=("[SPACE]", "[en]", "[de]", "[pt]", "[ru]", "[tr]"), prefix=None):
    """Writes a BPE file that has single characters, "th" and "the"."""
    special = ["[STOP]", "[UNK]", *added]
    inner = prefix or ""
    tokens = dict.fromkeys([*special, *CHARACTERS, *(inner + c for c in CHARACTERS), "th", "the"])
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    content = {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": token, "special": True, **flags} for i, token in enumerate(special)
        ],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {
            "type": "BPE",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": prefix,
            "vocab": {token: i for i, token in enumerate(tokens)},
            "merges": [f"t {inner}h", f"th {inner}e"],
        },
    }
    path.write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8")
    return path


def ids_of(path, *tokens):
    vocab = json.loads(path.read_bytes())["model"]["vocab"]
    return [vocab[token] for token in tokens]


def golden_rows(reference, name):
    lines = (reference / "golden" / name).read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]
