"""The manifests and the Dockerfile are checked here, not run: that needs a cluster."""

import importlib.metadata
import re
import tomllib
from pathlib import Path

import click
import pytest
import yaml
from distributed.cli import dask_scheduler, dask_worker
from palm_dist_workers import launcher

import palm_dist
from palm_dist.cli.commands.fit.tensors import fit_sylvester

jsonschema = pytest.importorskip("jsonschema")
kubernetes_validate = pytest.importorskip("kubernetes_validate")

ROOT = Path(__file__).parents[2]
MANIFESTS = {
    path.stem: list(yaml.safe_load_all(path.read_text()))
    for path in (ROOT / "deploy" / "kubernetes").glob("*.yaml")
}
(CLUSTER,), (JOB,) = MANIFESTS["cluster"], MANIFESTS["fit"]
PODS = {role: CLUSTER["spec"][role]["spec"] for role in ("scheduler", "worker")}
PODS["fit"] = JOB["spec"]["template"]["spec"]


def closed(schema):
    """Kubernetes drops a key that its schema lacks, so a misspelt one must be an error here."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: closed(value) for key, value in schema.items()}
    return schema | {"additionalProperties": False} if "properties" in schema else schema


def test_the_cluster_follows_the_operators_schema():
    files = importlib.metadata.files("dask-kubernetes")
    (file,) = (file for file in files if file.match("crds/daskcluster.yaml"))
    definition = yaml.load(file.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]
    (version,) = definition["versions"]
    assert CLUSTER["apiVersion"] == f"{definition['group']}/{version['name']}"
    assert CLUSTER["kind"] == definition["names"]["kind"]
    schema = closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    validator = jsonschema.Draft4Validator(schema)
    validator.validate(CLUSTER["spec"])
    assert not validator.is_valid(CLUSTER["spec"] | {"idleTimeuot": 1})


@pytest.mark.parametrize("manifest", [JOB, *MANIFESTS["network-policy"]])
def test_the_others_follow_the_schemas_of_kubernetes(manifest):
    assert kubernetes_validate.validate(manifest, "1.34", strict=True)


@pytest.mark.parametrize("pod", PODS.values(), ids=list(PODS))
def test_every_pod_is_unprivileged_and_uses_tls(pod):
    (container,) = pod["containers"]
    assert pod["securityContext"]["runAsNonRoot"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert container["image"] == f"palm-dist:{palm_dist.__version__}"
    assert any(argument.startswith("--tls") for argument in container["command"])
    assert {v["name"] for v in pod["volumes"]} == {m["name"] for m in container["volumeMounts"]}


def test_the_commands_parse_and_find_each_other():
    commands = {role: pod["containers"][0]["command"] for role, pod in PODS.items()}
    scheduler = dask_scheduler.main.make_parser(click.Context(dask_scheduler.main))
    served = scheduler.parse_args(commands["scheduler"][2:])[0]
    passed_on = launcher.main.make_context("", commands["worker"][1:]).params["arguments"]
    worker = dask_worker.main.make_context("", list(passed_on)).params
    fit = fit_sylvester.make_context("", commands["fit"][3:]).params
    address = f"{served['protocol']}://{CLUSTER['metadata']['name']}-scheduler:{served['port']}"
    assert worker["scheduler"] == fit["scheduler"] == address


def test_the_policies_admit_only_the_cluster_and_its_clients():
    members, clients = (policy["spec"] for policy in MANIFESTS["network-policy"])
    ours = {"podSelector": {"matchLabels": {"dask.org/cluster-name": CLUSTER["metadata"]["name"]}}}
    assert members["podSelector"] == ours["podSelector"] and members["ingress"] == [
        {"from": [ours]}
    ]
    (rule,), (port,) = clients["ingress"], CLUSTER["spec"]["scheduler"]["service"]["ports"]
    labels = JOB["spec"]["template"]["metadata"]["labels"]
    assert rule["from"] == [{"podSelector": {"matchLabels": labels}}]
    assert [allowed["port"] for allowed in rule["ports"]] == [port["port"]]


def test_the_image_is_built_from_what_exists_and_runs_as_the_pods_user():
    text = (ROOT / "deploy" / "Dockerfile").read_text()
    for line in re.findall(r"^COPY (?!--from)(.*)", text, re.MULTILINE):
        assert all((ROOT / source).exists() for source in line.split()[:-1])
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(re.search(r'"\.\[(.*)\]"', text)[1].split(",")) <= set(
        project["optional-dependencies"]
    )
    (user,) = re.findall(r"^USER (\d+)", text, re.MULTILINE)
    assert {pod["securityContext"]["runAsUser"] for pod in PODS.values()} == {int(user)} != {0}
