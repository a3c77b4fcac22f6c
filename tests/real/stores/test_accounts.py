"""Where credentials come from, and who pays. No source here is outside the test."""

import json
import threading
import time
from urllib.parse import unquote

import pytest

import jaxtts_data as jd

from ...support import speech, write
from .relay import Answer, refusal
from .seaweed import WRITER

KEY, SECRET = WRITER.values()
ASSUMED = f"""<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>{KEY}</AccessKeyId><SecretAccessKey>{SECRET}</SecretAccessKey><SessionToken/>
<Expiration>2999-01-01T00:00:00Z</Expiration>
</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"""


@pytest.fixture
def url(server, relay, s3, speech_folder, tmp_path, monkeypatch):
    """A corpus, and no credentials but those that a test puts in the file `config`."""
    for name in WRITER:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    return server.put_folder(speech_folder, s3)


def test_no_credentials_is_an_error_at_once(url, monkeypatch):
    monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "inf")
    with pytest.raises(jd.CorpusError, match=r"No AWS credentials.*AWS_ACCESS_KEY_ID"):
        jd.Corpus(url)


def test_a_process_that_fails_is_run_again(url, tmp_path, monkeypatch):
    keys = json.dumps({"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": SECRET})
    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {tmp_path}/keys")
    monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "0")
    with pytest.raises(jd.CorpusError, match=r"source of the AWS credentials.*No such file"):
        jd.Corpus(url)
    (tmp_path / "keys").write_text("503 Service Unavailable")
    monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "30")
    threading.Timer(3, (tmp_path / "keys").write_text, [keys]).start()
    assert len(jd.Corpus(url)) == 60


def test_a_process_that_is_not_installed_is_not_a_missing_corpus(url, tmp_path):
    (tmp_path / "config").write_text(f"[default]\ncredential_process = {tmp_path}/nothing")
    with pytest.raises(jd.CorpusError, match=r"credentials or settings cannot be used.*nothing"):
        jd.Corpus(url)


def test_credentials_that_were_there_before_are_waited_for(url, relay, tmp_path):
    """boto3 reports a machine's role that does not answer as it does this missing file."""
    config = f"[default]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}"
    (tmp_path / "config").write_text(config)
    corpus, back = jd.Corpus(url), time.monotonic() + 2
    (tmp_path / "config").unlink()
    relay.answer = lambda r: r.send() if time.monotonic() > back else refusal(400, "ExpiredToken")
    threading.Timer(2, (tmp_path / "config").write_text, [config]).start()
    assert corpus[3]["id"] == "clip-3"


def test_a_role_that_is_throttled_or_refused(url, relay, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/reader")
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", relay.url)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with pytest.raises(jd.CorpusError, match=r"credentials or settings.*No such file"):
        jd.Corpus(url)
    (tmp_path / "token").write_text("a-token")
    faults = [(403, "AccessDenied")] * 2

    def answer(request):
        if request.method != "POST":
            return request.send()
        if not faults:
            return Answer(200, {}, ASSUMED.encode())
        status, _, body = refusal(*faults.pop())
        return Answer(status, {}, b"<ErrorResponse>%s</ErrorResponse>" % body)

    relay.answer = answer
    with pytest.raises(jd.CorpusError, match=r"credentials or settings.*AssumeRoleWithWebIdentity"):
        jd.Corpus(url)
    faults += [(400, "Throttling"), (400, "IDPCommunicationError"), (503, "Unavailable")]
    assert len(jd.Corpus(url)) == 60
    assert not faults


def test_nobody_pays_for_a_bucket_without_agreeing(relay, s3, monkeypatch):
    refused, requests = [], []

    def charge(request):
        requests.append(request)
        signed = request.headers.get("Authorization") or unquote(request.target)
        if request.headers.get("x-amz-request-payer") == "requester" and "request-payer" in signed:
            return request.send()
        refused.append(request)
        return refusal(403, "AccessDenied")

    relay.answer = charge
    with pytest.raises(jd.CorpusError, match="JAXTTS_S3_REQUESTER_PAYS=1 to agree to pay"):
        jd.Corpus(s3)
    assert refused == requests
    refused.clear()
    monkeypatch.setenv("JAXTTS_S3_REQUESTER_PAYS", "1")
    corpus = write(s3, speech(3))
    corpus[0]
    requests.clear()
    assert corpus[1]["id"] == "clip-1"
    assert (len(requests), refused) == (1, [])
