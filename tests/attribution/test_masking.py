import random
import string

import pytest

from attribution.masking import MASK, mask_secrets, sanitize, sanitize_all
from tests.attribution.job import diagnose_output, traceback

CHANCE = random.Random(7)
SECRETS = [
    "".join(CHANCE.choices(alphabet, k=length))
    for alphabet, length in [(string.ascii_letters + string.digits, 22), ("0123456789abcdef", 40)] * 10
]
COMMIT, GPU = "9f2c41d07be5a3c8d1e64f0a7b92c35d8e1f6a40", "GPU-3f9a1c2e-7b4d-4e8f-9a01-5c6d7e8f9a0b"

FORMS = [
    "export HF_TOKEN=@",
    "WANDB_KEY=@",
    "MINIO_PASS=@",
    "PGPASSWORD=ab&c;@",
    "AZURE_STORAGE_KEY=@==",
    "OPENAI_API_KEY_PROD=@",
    "AWS_SECRET_ACCESS_KEY: @",
    'declare -x COMET_KEY="@"',
    "setenv NGC_API_KEY @",
    "  wandb_api_key ........ @",
    "│ api_key │ @ │",
    "{'wandb_key': '@'}",
    '{"password": "two words @"}',
    '{"clientSecret":"@"}',
    '{"msg": "{\\"WANDB_API_KEY\\": \\"@\\"}"}',
    '{"name": "WANDB_API_KEY", "value": "@"}',
    "    value: @",
    "[('HF_TOKEN', '@')]",
    "<password>@</password>",
    'os.environ["HF_TOKEN"] = "@"',
    'wandb.login(key="@")',
    "login('@')",
    "HfFolder.save_token('@')",
    "requests.get(url, auth=('alice', '@'))",
    "Using API key @",
    "your token is @",
    "machine api.example.org login alice password @",
    "python train.py --wandb-api-key @ --lr 3e-4",
    "argv=['train.py', '--wandb_api_key', '@']",
    "+ wandb login --host=https://wandb.example.org @",
    "['wandb', 'login', '@']",
    "+ aws configure set aws_secret_access_key @",
    "+ docker login -u '$oauthtoken' -p @ registry.example.org",
    "echo @ | docker login -u alice --password-stdin",
    "+ sshpass -p @ scp a b:",
    "+ mysql -u ml -p@ runs",
    "+ redis-cli -h db -a @ ping",
    "+ mc alias set store https://s3.example.org alice @",
    "+ curl -u alice:@ https://data.example.org/set",
    "+ curl -H 'X-Api-Key: @' https://data.example.org/set",
    "Authorization: Bearer @",
    "Cookie: session=@",
    "+ git clone https://@\0git.example.org/a/b.git",
    "postgresql://trainer:@\0db/metrics",
    "MLFLOW_TRACKING_URI=postgresql://ml:@/x\0db/ml",
    "https://blob.example.org/x?se=1&sig=@",
    "https://api.example.org/x?key=@&page=2",
    "\x1b[36mwandb_api_key\x1b[0m: \x1b[32m@\x1b[0m",
    "loading with hf_@",
    "loading with hf_\x1b[1m@",
    "pushing with glpat-@",
    "filing with ATATT3@",
    "verifying with whsec_@=",
    "got eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.@ back",
    "+ export WANDB_API_KEY=@",
    "++ HUGGING_FACE_HUB_TOKEN=@",
    "+ srun --export=ALL,HF_TOKEN=@,NCCL_DEBUG=INFO python t.py",
    "+ docker run -e NGC_API_KEY=@ img",
    "+ huggingface-cli login --token @ --add-to-git-credential",
    "+ hf auth login --token=@",
    "+ wandb login --relogin @",
    "Namespace(lr=0.1, hub_token='@', seed=1)",
    "environ({'NEPTUNE_API_TOKEN': '@', 'A': '1'})",
    "Credentials(access_key='minio', secret_key='@')",
    "storage_options={'key': 'minio', 'secret': '@'}",
    '  secret_access_key: "@"',
    "  wandb: {entity: lab, key: @}",
    '{"auths":{"r.example.org":{"auth":"@"}}}',
    '{"SecretAccessKey": "@", "Expiration": "x"}',
    "> PRIVATE-TOKEN: @",
    "send: b'GET / HTTP/1.1\\r\\nauthorization: Bearer @\\r\\n'",
    "+ curl --oauth2-bearer @ https://x.example.org",
    "+ wget --http-password=@ https://x.example.org",
    "+ docker login -u a --password-stdin <<< @",
    "+ skopeo copy --src-creds alice:@ docker://a dir:b",
    "https://b.example.org/o?X-Amz-Signature=@&X-Amz-Date=1",
    "https://b.example.org/o?X-Amz-Security-Token=@",
    "s3://minio:@\0bucket/data",
    "+ pip install git+https://oauth2:@\0git.example.org/a.git",
    '+ git -c http.extraHeader="Authorization: Basic @" fetch',
    "DefaultEndpointsProtocol=https;AccountName=a;AccountKey=@;EndpointSuffix=x",
    "spark.hadoop.fs.s3a.secret.key @",
    "+ rclone copy :s3,access_key_id=a,secret_access_key=@:b .",
    "+ kubectl create secret generic s --from-literal=token=@",
    "//npm.example.org/:_authToken=@",
    "HTTPBasicAuth('alice', '@')",
    "+ ray start --redis-password=@",
    "+ vault login @",
    "+ ngc config set --apikey @",
    "+ az login --service-principal -u a -p @",
    "+ python t.py logger.wandb.api_key=@ +hf.token=@",
    "wandb: Appending key for api.wandb.ai: @",
    "Incorrect API key provided: @.",
    "+ gh auth login --with-token <<< '@'",
    "HF_TOKEN\t@",
    "b'HF_TOKEN=@\\x00PATH=/bin'",
    "{b'HF_TOKEN': b'@'}",
    "+ export 'HF_TOKEN=@'",
    "+ HF_TOKEN=$'@'",
    "password: !!str @",
    "api_key: &key @",
    "SLACK_WEBHOOK_URL=https://chat.example.org/hooks/@",
    'os.environ.setdefault("HF_TOKEN", "@")',
    "+ smbclient //fs/x -U alice%@",
    "+ lftp -u alice,@ sftp://x",
    "+ git config --global url.https://@\0git.example.org/.insteadOf x",
    "AWS Secret Access Key [None]: @",
    "Enter your token (input will not be visible): @",
    "Password for 'https://alice\0git.example.org': @",
    "{'name': 'HF_TOKEN', 'value': '@'}",
    "+ openssl enc -d -pass pass:@",
    "MLFLOW_TRACKING_PASSWORD -> @",
    "ConnectionRefusedError: redis://:@\0cache:6379",
]


@pytest.mark.parametrize("form", FORMS)
def test_a_secret_is_masked_by_what_it_is_given_to(form):
    for secret in SECRETS:
        line = form.replace("@", secret).replace("\0", "@")

        masked = mask_secrets(line)

        assert MASK in masked
        assert not any(part in masked for part in (secret[:8], secret[-8:]))
        assert mask_secrets(masked) == masked


def test_a_text_among_many_is_masked_as_it_is_alone():
    for text in ["\x1b[31mred", *(form.replace("@", SECRETS[0]).replace("\0", "@") for form in FORMS)]:
        assert sanitize_all(["12", text, "n/a"]) == ["12", sanitize(text), "n/a"]


@pytest.mark.parametrize("around", ["{}\r", "50%\r{}\r60%", "2026-01-01T00:00:00Z stdout F {} ", "before\n{}\nafter"])
def test_a_secret_is_masked_however_its_line_begins_and_ends(around):
    lines = [around.format(form.replace("@", SECRETS[0]).replace("\0", "@")) for form in FORMS]

    assert [line for line in lines if SECRETS[0][:8] in mask_secrets(line)] == []


@pytest.mark.parametrize("form", FORMS)
def test_no_part_of_a_diagnosis_holds_a_secret_wherever_its_text_is_cut(form):
    secret = "Zxqw9LmTbVw4KpRsYd7uNe"
    said = form.replace("@", secret).replace("\0", "@")

    for room in (0, 130, 205):
        answer = repr(diagnose_output(traceback(f"RuntimeError: {'a' * room}: {said}")))

        assert not any(part in answer for part in ("Zxqw", "LmTbVw", "KpRsYd"))


@pytest.mark.parametrize("alphabet", [string.ascii_letters + string.digits, string.ascii_lowercase, string.digits])
@pytest.mark.parametrize(
    "form",
    ["+ wandb login {}", "login(key='{}')", "https://{}@git.example.org/a.git", "https://api.example.org/x?key={}"],
)
def test_a_short_secret_in_a_place_for_secrets_need_not_look_random(form, alphabet):
    chance = random.Random(1)
    secrets = ["".join(chance.choices(alphabet, k=8)) for _ in range(300)]

    assert {mask_secrets(form.format(secret)) for secret in secrets} == {form.format(MASK)}


@pytest.mark.parametrize("alphabet", [string.ascii_letters, string.ascii_lowercase + string.digits, "0123456789abcdef"])
def test_under_a_name_that_may_be_harmless_nearly_every_short_secret_is_masked(alphabet):
    chance = random.Random(1)
    lines = ["key=" + "".join(chance.choices(alphabet, k=12)) for _ in range(2000)]

    assert sum(MASK not in mask_secrets(line) for line in lines) <= 10


def test_a_secret_is_found_among_many_names():
    assert mask_secrets("key=" * 500 + SECRETS[0]) == "key=" * 500 + MASK


def test_an_aws_secret_is_known_by_the_key_id_before_it():
    assert mask_secrets(f"AKIA{'EXAMPLE2' * 2},{COMMIT}") == f"{MASK},{MASK}"


@pytest.mark.parametrize("prefix", ["ghp_", "sk_live_", "xoxb-12-34-", "pypi-AgEIcHlwaS5vcmc" + "a" * 40])
def test_a_vendors_token_is_masked_whole_by_its_shape(prefix):
    assert mask_secrets(f"got {prefix}{COMMIT} back") == f"got {MASK} back"


@pytest.mark.parametrize(
    "line",
    [
        "eos_token = <|endoftext|>",
        "tokens per second: 1234567",
        "KeyError: 'token_type_ids'",
        "Invalid token: 5",
        "pad_token='[PAD]' eod_token=endoftext start_token: [START] --stop-token assistant",
        "AddedToken('<unk>', special=True), unk_token=AddedToken('<unk>'), pad_token_id=128004",
        "tokenizer_class=Qwen2TokenizerFast use_auth_token=True max_new_tokens=4096",
        "time per token: 0.01234ms, ms/token=12.345678, flops_per_token=1.234e10",
        "key: NotImplementedError, key=LlamaForCausalLM, key=RawModelIterable",
        "key=train/grad_norm key=checkpoint_step_12000 key=self_attn.q_proj.weight key='input_ids'",
        "missing key for rank3: optimizer_state",
        "wandb: run `wandb login --relogin` to force relogin, or wandb login otherwise fails",
        "key=/scratch/run42/ckpt_7b.pt",
        f"git checkout {COMMIT}; sha256:{COMMIT} on {GPU}",
        "tiktoken==0.13.0",
        "Missing key(s) in state_dict: 'layers.0.attention.query_key_value.weight'",
        "unexpected key model.layers.12.mlp.fc1.weight",
        "sort_key=input_length forward_pass=True key: resnet50",
        f"commit {COMMIT}, git_hash={COMMIT}, cache_key={COMMIT}",
        f"docker://ubuntu:22.04@sha256:{COMMIT}",
        f"https://git.example.org:8443/a/b@{COMMIT}",
        "ssh://git@git.example.org/a/b.git",
        f"CUDA_VISIBLE_DEVICES={GPU} key={GPU}",
        "PWD=/home/alice/Run42x7b HF_TOKEN_PATH=/home/alice/.token",
        "srun -p batch --jobid 4242 on login node login-01",
        "\x1b[31mAPPLICATIONS and AP1SOMETHING\x1b[0m",
    ],
)
def test_what_is_no_secret_is_left(line):
    assert mask_secrets(line) == line
