"""Parsing of overrides and YAML files."""

import pytest

from lightning_rl.config import parse_overrides, read_yaml_file, resolve_config
from lightning_rl.errors import UsageError

EXPONENTIAL_ALIASES = "a: &a [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 10)}]\n" for old, new in zip("abcdefg", "bcdefgh", strict=True)
)
EXPONENTIAL_MERGES = "k0: &k0 {x: 1}\n" + "".join(f"k{i + 1}: &k{i + 1} {{<<: [*k{i}, *k{i}]}}\n" for i in range(40))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_with_bom_crlf_and_ambiguous_scalars_resolves(encoding, tmp_path):
    text = "Algo: SVM_RFE\r\nENV: cartpole-V1\r\nframes: 1e6\r\nseed: 010\r\nGate: TD\r\nname: no\r\nmodes: Train\r\n"
    (tmp_path / "run.yaml").write_bytes(text.encode(encoding))
    values = resolve_config(read_yaml_file(tmp_path / "run.yaml")).to_dict()
    keys = ("algo", "env", "frames", "seed", "gate", "name", "modes")
    assert [values[key] for key in keys] == ["svm_rfe", "CartPole-v1", 10**6, 10, "td", "no", ["train"]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", {}),
        ("---\n# comment\n", {}),
        ("Hidden-Dim: ' 8 '\nvideos:", {"hidden_dim": "8", "videos": ""}),
        ("a: &a {x: 1, y: 2}\nb: {<<: *a, Y: 3}", {"a": {"x": "1", "y": "2"}, "b": {"x": "1", "y": "3"}}),
    ],
)
def test_keys_are_normalized_and_merged(text, expected, tmp_path):
    (tmp_path / "run.yaml").write_text(text)
    assert read_yaml_file(tmp_path / "run.yaml") == expected


INVALID_FILES = {
    "duplicate_key": (b"seed: 1\nSeed: 2", r"'seed' twice \(line 2\)"),
    "list": (b"- a", "key: value"),
    "syntax": (b"a: [", "not valid YAML"),
    "size": (b"#" * 1_000_001, "too large"),
    "aliases": (EXPONENTIAL_ALIASES.encode(), "expands"),
    "merges": (EXPONENTIAL_MERGES.encode(), "expands"),
    "recursive_alias": (b"a: &a [*a]", "recursive"),
    "nesting": (b"a: " + b"[" * 1000, "not valid YAML"),
    "python_tag": (b"a: !!python/name:os.getcwd", "not valid YAML"),
    "mistyped_tag": (b"a: !!bool maybe", "not valid YAML"),
    "list_as_key": (b"[a]: 1", "not valid YAML"),
    "latin_1": ("name: café".encode("latin-1"), "UTF-8"),
}


@pytest.mark.parametrize(("content", "message"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_invalid_file_raises_usage_error(content, message, tmp_path):
    (tmp_path / "run.yaml").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_yaml_file(tmp_path / "run.yaml")


def test_overrides_stay_strings():
    assert parse_overrides(["modes=[a, b]", "Name=1.10"]) == {"modes": ["a", "b"], "name": "1.10"}
    with pytest.raises(UsageError, match="Expected key=value, got 'seed'"):
        parse_overrides(["seed"])
