"""Reading through outages and refusals. None of them is taken for damage."""

import gzip
import ssl
import subprocess
import threading

import pytest

import jaxtts_data as jd
from jaxtts_data.storage.remote_path import source_path

from ...support import assert_same, python, speech, write, xtts
from .relay import Answer, Relay, refusal
from .seaweed import BUCKET, READER, WRITER


@pytest.fixture
def url(server, s3, speech_folder):
    return server.put_folder(speech_folder, s3)


def masking(corpus):
    return jd.Batches(corpus, xtts(), batch_size=8, on_error="mask")


def fails(read, message):
    with pytest.raises(jd.CorpusError, match=message) as raised:
        read()
    assert not isinstance(raised.value, jd.DamageError)
    return str(raised.value)


def test_a_record_costs_one_request(relay, url):
    corpus, requests = jd.Corpus(url), []
    corpus[0]
    relay.answer = lambda request: requests.append(request) or request.send()
    for position in range(1, 11):
        corpus[position]
    assert len(requests) == 10


def test_a_record_costs_one_request_in_another_region(relay, url):
    requests = []

    def elsewhere(request):
        requests.append(request)
        if request.method == "HEAD":  # As Amazon answers keys that may not list the whole bucket.
            return Answer(403, {"x-amz-bucket-region": "eu-west-1"}, b"")
        if "eu-west-1" in request.target + request.headers.get("Authorization", ""):
            return request.send()
        wrong = refusal(400, "AuthorizationHeaderMalformed").body
        return Answer(400, {}, wrong.replace(b"</Error>", b"<Region>eu-west-1</Region></Error>"))

    relay.answer = elsewhere
    corpus = jd.Corpus(url)
    corpus[0]
    requests.clear()
    for position in range(1, 11):
        corpus[position]
    assert len(requests) == 10


def test_an_object_with_a_content_encoding_is_read_as_stored(server, s3, monkeypatch):
    monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "0")
    packed, key = gzip.compress(b"a|Words.\n" * 99), f"{s3}/a.csv".removeprefix(f"s3://{BUCKET}/")
    server.client.put_object(Bucket=BUCKET, Key=key, Body=packed, ContentEncoding="gzip")
    assert source_path(f"{s3}/a.csv").read_bytes() == packed


def test_forked_and_spawned_workers_read_after_their_parent(url, tmp_path):
    (tmp_path / "read.py").write_text(
        "import multiprocessing, operator, sys, jaxtts_data as jd\n"
        "if __name__ == '__main__':\n"
        "    corpus = jd.Corpus(sys.argv[1])\n"
        "    print(corpus[0]['id'])\n"
        "    for method in ('fork', 'spawn'):\n"
        "        with multiprocessing.get_context(method).Pool(2) as pool:\n"
        "            records = pool.starmap(operator.getitem, [(corpus, n) for n in range(60)])\n"
        "        print(len({record['id'] for record in records}), corpus[1]['id'])\n"
    )
    result = python(tmp_path / "read.py", url)
    assert result.stdout == "clip-0\n60 clip-1\n60 clip-1\n", result.stderr


def test_a_server_that_stops_and_returns(server, url, corpus, monkeypatch):
    here, there = masking(corpus), masking(jd.Corpus(url))
    assert_same(there[0], here[0])
    server.stop()
    returning = threading.Timer(1, server.start)
    try:
        monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "0.2")
        message = fails(lambda: there[1], r"failed \d+ times in a row.*JAXTTS_RETRY_SECONDS")
        assert "Signature" not in message
        fails(lambda: jd.Corpus(url), "failed . times")
    finally:
        returning.start()
    try:
        monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "120")
        for step in range(1, 4):
            assert_same(there[step], here[step])
    finally:
        returning.join()


def test_a_conversion_outlasts_a_restart(server, s3, corpus, monkeypatch):
    monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "120")
    returning = threading.Timer(1, server.start)

    def utterances():
        yield from speech()
        server.stop()
        returning.start()

    try:
        assert repr(write(s3, utterances())) == repr(corpus)
    finally:
        returning.join()
    assert jd.converters.verify(s3).ok


def test_expired_credentials_are_looked_up_again(relay, url, corpus, tmp_path, monkeypatch):
    def sign_in(keys):
        lines = (f"{name.lower()} = {value}" for name, value in keys.items())
        (tmp_path / "credentials").write_text("\n".join(["[default]", *lines]))

    def expire(request):
        is_old = "Credential=writer" in request.target + request.headers.get("Authorization", "")
        return refusal(400, "ExpiredToken") if is_old else request.send()

    sign_in(WRITER)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    for name in WRITER:
        monkeypatch.delenv(name)
    here, there = masking(corpus), masking(jd.Corpus(url))
    relay.answer = expire
    fails(lambda: there[0], r"ExpiredToken.*have expired.*aws sso login")
    sign_in(READER)
    assert_same(there[0], here[0])


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"AWS_ACCESS_KEY_ID": "nobody"}, "InvalidAccessKeyId.*are wrong"),
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "SignatureDoesNotMatch.*are wrong"),
        (
            {"AWS_ACCESS_KEY_ID": "old", "AWS_CREDENTIAL_EXPIRATION": "2020-01-01T00:00:00Z"},
            "expired",
        ),
        ({"AWS_PROFILE": "nobody"}, "settings cannot be used.*nobody"),
        ({"AWS_ENDPOINT_URL": "127.0.0.1"}, "Write AWS_ENDPOINT_URL as"),
        ({"JAXTTS_S3_ANONYMOUS": "1"}, "AccessDenied.*s3:GetObject"),
    ],
)
def test_wrong_settings_say_what_to_do(s3, monkeypatch, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    fails(lambda: jd.Corpus(s3), message)


def test_keys_that_may_only_read(server, url, monkeypatch):
    before = server.contents(url)
    for name, value in READER.items():
        monkeypatch.setenv(name, value)
    assert jd.converters.verify(url).ok
    fails(lambda: write(url, speech(1), overwrite=True), "AccessDenied.*s3:PutObject")
    assert server.contents(url) == before


def test_a_missing_bucket_is_not_made(server, s3):
    fails(lambda: jd.Corpus("s3://no-bucket/c"), "s3://no-bucket/c does not exist")
    fails(lambda: write("s3://no-bucket/c", speech(1)), "aws s3 mb s3://no-bucket")
    assert [bucket["Name"] for bucket in server.client.list_buckets()["Buckets"]] == [BUCKET]


@pytest.mark.parametrize("status", [200, 404])
def test_another_kind_of_server_in_its_place_is_not_damage(relay, url, status):
    batches = masking(jd.Corpus(url))
    batches[0]
    relay.answer = lambda request: Answer(status, {}, b"<html>Please sign in.</html>")
    fails(lambda: batches[1], "no longer there|not that of an S3 server")


@pytest.mark.parametrize(("kept", "cause"), [(None, "is missing"), (0, "has 0 bytes instead")])
def test_a_lost_shard_is_damage(server, url, kept, cause):
    name = next(name for name in server.contents(url) if name.endswith(".arrayrecord"))
    where = {"Bucket": BUCKET, "Key": f"{url}/{name}".removeprefix(f"s3://{BUCKET}/")}
    (server.client.delete_object if kept is None else server.client.put_object)(**where)
    with pytest.raises(jd.DamageError, match=cause):
        jd.Corpus(url)[0]


def test_a_private_certificate(server, s3, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    line = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    line += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*line.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with Relay(server.port) as relay:
        relay.socket = context.wrap_socket(relay.socket, server_side=True)
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url.replace("http", "https"))
        monkeypatch.setenv("JAXTTS_RETRY_SECONDS", "0")
        try:
            fails(lambda: jd.Corpus(s3), "CERTIFICATE_VERIFY_FAILED")
            monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
            assert write(s3, speech(3))[2]["id"] == "clip-2"
        finally:
            relay.shutdown()
