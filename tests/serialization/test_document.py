"""The encoding of a saved model, and the errors for damaged or untrusted files."""

import functools
import json
import operator

import numpy as np
import pytest

import atrisk as ar
from atrisk.serialization.document import (
    FORMAT_VERSION,
    compute_checksum,
    read_document,
    write_document,
)
from tests.support.saved_models import SAVED_MODELS_DIRECTORY

MISSING = object()


def read_stored_document(file_name):
    return json.loads((SAVED_MODELS_DIRECTORY / file_name).read_text())


def write_edited_copy(path, file_name, key_path, value, *, update_checksum=True):
    """Copy the stored model `file_name` to `path`, with `value` at the dotted JSON `key_path`.

    A `value` of MISSING deletes the key. `update_checksum` recomputes the file's checksum.
    """
    document = read_stored_document(file_name)
    *parent_keys, last_key = (int(key) if key.isdigit() else key for key in key_path.split("."))
    parent_container = functools.reduce(operator.getitem, parent_keys, document)
    if value is MISSING:
        del parent_container[last_key]
    else:
        parent_container[last_key] = value
    if update_checksum:
        document["sha256"] = compute_checksum(document["content"])
    path.write_text(json.dumps(document))


@pytest.mark.parametrize("file_name", ["cox-1.json", "cox-3.json"])
def test_reformatted_file_loads(model_path, file_name):
    # Other programs sort keys, indent, and write 1.0 as 1 or 1 as 1.0.
    document = read_stored_document(file_name)
    document["content"] = json.loads(json.dumps(document["content"]).replace(".0,", ","))
    document["content"]["data"] = json.loads(
        json.dumps(document["content"]["data"]), parse_int=float
    )
    model_path.write_text(json.dumps(document, indent=3, sort_keys=True))
    assert ar.load(model_path).summary() == ar.load(SAVED_MODELS_DIRECTORY / file_name).summary()


def test_non_finite_numbers_are_written_as_strings(model_path):
    content, _ = read_document(SAVED_MODELS_DIRECTORY / "cox-3.json")
    notes = ['NaN, "-Infinity" and \\', "Infinity", "\udce9"]
    content |= {"loglik": -np.inf, "notes": notes}
    content["parameters"]["values"] = [np.nan, np.inf]
    write_document(content, model_path)
    ar.load(model_path).save(model_path, exact=True)

    stored_content = json.loads(model_path.read_text(), parse_constant=pytest.fail)["content"]
    assert stored_content["loglik"] == "-inf"
    assert stored_content["parameters"]["values"] == ["nan", "inf"]
    loaded_fit = ar.load(model_path)
    assert loaded_fit.loglik == -np.inf
    assert loaded_fit.notes == notes
    np.testing.assert_array_equal(loaded_fit.coef, [np.nan, np.inf])


@pytest.mark.parametrize(
    ("key_path", "value", "message_pattern"),
    [
        ("version", FORMAT_VERSION + 1, "newer atrisk"),
        ("version", "3", "no format version"),
        ("format", MISSING, "not a saved model"),
        ("content", MISSING, "no content"),
        ("content.loglik", -1.0, "checksum"),
    ],
)
def test_rejects_invalid_header(model_path, key_path, value, message_pattern):
    write_edited_copy(model_path, "cox-1.json", key_path, value, update_checksum=False)
    with pytest.raises(ar.DataError, match=message_pattern):
        ar.load(model_path)


@pytest.mark.parametrize(
    ("file_name", "key_path", "value", "cause_pattern"),
    [
        ("cox-1.json", "model", MISSING, "lacks the key 'model'"),
        ("cox-1.json", "model.baseline.hazard.0", MISSING, "`hazard` has length"),
        ("cox-2.json", "data", 3, "invalid for format 2"),
        ("cox-3.json", "model", MISSING, "missing required field `model`"),
        ("cox-3.json", "extra", 1, "unknown field `extra`"),
        ("cox-3.json", "loglik", "high", r"Expected `float`.*\$\.loglik"),
        ("cox-3.json", "kind", "cox", "Expected a kind of SavedResult"),
        ("cox-3.json", "model.kind", "forest", r"kind 'forest'.*\$\.model"),
        ("cox-3.json", "model.baseline.time.0", None, r"Invalid array.*\$\.baseline\.time"),
        ("cox-3.json", "model.baseline.negative_gradient.0.0", MISSING, "Invalid array"),
        ("cox-3.json", "model.baseline.stratum_index.0", 10**30, "Invalid array"),
        ("cox-3.json", "model.baseline.stratum_index.0", 2, "outside the range 0 to 1"),
        ("cox-3.json", "parameters.links.0", "probit", "'probit'"),
        ("weibull-3.json", "model.family.name", "weibul", "Unknown name 'weibul'"),
        ("frailty-3.json", "dependence.frailty.parameters", {}, "missing.*'theta'"),
    ],
)
def test_reports_cause_of_invalid_content(model_path, file_name, key_path, value, cause_pattern):
    write_edited_copy(model_path, file_name, f"content.{key_path}", value)
    with pytest.raises(ar.DataError, match=f"damaged.*{cause_pattern}"):
        ar.load(model_path)


@pytest.mark.parametrize("file_bytes", [b"", b'{"format": "atrisk-mo', b"\x80\x04\x95", b"[]"])
def test_rejects_truncated_or_unrelated_file(model_path, file_bytes):
    model_path.write_bytes(file_bytes)
    with pytest.raises(ar.DataError, match="not a saved model"):
        ar.load(model_path)


@pytest.mark.parametrize("location", ["matrices.0.terms", "offsets", "strata"])
@pytest.mark.parametrize(
    "code_template",
    [
        "I(open('MARKER', 'w'))",
        "np.save('MARKER', risk)",
        "I(np.zeros(1).tofile('MARKER'))",
        "I([open('MARKER', 'w') for x in risk])",
        "log(risk)(open('MARKER', 'w'))",
        "center(risk, _context=open('MARKER', 'w'))",
        "{open('MARKER', 'w')}",
        "I(9^9^9 * risk)",
    ],
)
def test_formula_outside_allowlist_is_not_run(model_path, location, code_template):
    marker_path = model_path.with_name("marker.npy")
    code = code_template.replace("MARKER", str(marker_path))
    value = code if location.endswith("terms") else [code]
    write_edited_copy(model_path, "cox-1.json", f"content.covariates.{location}", value)
    with pytest.raises(ar.ModelError):
        ar.load(model_path)
    assert not marker_path.exists()
