import shutil
import zipfile
from pathlib import Path

import anndata
import biom
import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

from palm_dist import InputError, convert, open_source

INPUTS = Path(__file__).parents[1] / "inputs"
COUNTS = pd.read_csv(INPUTS / "mothur.shared", sep="\t").iloc[:, 3:].to_numpy()
TYPES = ["Gene Expression"] * 5 + ["Antibody Capture"] * 2 + ["Multiplexing Capture"]


@pytest.fixture
def tenx(tmp_path):
    return shutil.copytree(INPUTS / "tenx", tmp_path / "tenx")


@pytest.mark.parametrize(
    "name", ["tenx", "tenx_geo/GSM1_a-matrix.mtx", "tenx.h5", "counts.loom", "table.biom"]
)
def test_cells_and_samples_are_the_samples(tmp_path, name):
    convert(INPUTS / name, tmp_path / "a.zarr")
    for data in (INPUTS / name, tmp_path / "a.zarr"):
        source = open_source(data)
        assert_array_equal(np.asarray(source), COUNTS)
        assert source.axes[1].labels[1] in ("G1", "O1") and source.axes[0].labels is not None


@pytest.mark.parametrize("name", ["tenx", "tenx.h5", "counts.loom", "table.biom", "counts.mat"])
def test_at_a_url(tmp_path, name):
    fsspec.filesystem("memory").put(str(INPUTS / name), f"{tmp_path}/{name}", recursive=True)
    assert_array_equal(np.asarray(open_source(f"memory://{tmp_path}/{name}")), COUNTS)


def test_antibodies_and_tags_are_not_genes(tenx, tmp_path):
    (tenx / "features.tsv").write_text("".join(f"E{k}\tG{k}\t{t}\n" for k, t in enumerate(TYPES)))
    with h5py.File(shutil.copy(INPUTS / "tenx.h5", tmp_path / "a.h5"), "r+") as file:
        file["matrix/features/feature_type"] = np.array(TYPES, "S")
    for data in (tenx, tmp_path / "a.h5"):
        source = open_source(data)
        assert_array_equal(np.asarray(source), COUNTS[:, :5])
        assert "'Antibody Capture', 'Multiplexing Capture'" in source.notes[0]
        convert(data, tmp_path / "a.zarr", variable="Antibody Capture", overwrite=True)
        assert_array_equal(open_source(tmp_path / "a.zarr"), COUNTS[:, 5:7])


def test_lists_beside_a_matrix_must_fit_it(tenx):
    (tenx / "barcodes.tsv").write_text("a\nb\n")
    with pytest.raises(InputError, match=r"8 × 30, but .* 8 features and 2 barcodes"):
        open_source(tenx / "matrix.mtx")
    (tenx / "barcodes.tsv").unlink()
    assert open_source(tenx).shape == (30, 8)
    scipy.io.mmwrite(tenx / "matrix.mtx", scipy.sparse.coo_array(COUNTS))
    assert_array_equal(np.asarray(open_source(tenx)), COUNTS)


def write_compressed(group, matrix):
    for part in ("data", "indices", "indptr"):
        group[part] = getattr(matrix, part)


def test_cell_ranger_2_has_a_group_for_each_genome(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        write_compressed(group := file.create_group("hg19"), scipy.sparse.csc_array(COUNTS.T))
        group["shape"], group["barcodes"] = (8, 30), np.arange(30).astype("S")
        group["genes"], group["gene_names"] = (
            np.arange(8).astype("S"),
            np.array(list("abcdefgh"), "S"),
        )
    assert_array_equal(np.asarray(open_source(tmp_path / "a.h5", columns=["c"])), COUNTS[:, 2:3])


def test_biom_2_keeps_its_metadata(tmp_path):
    taxa = [{"taxonomy": ["k__B", f"p__{k}"]} for k in range(8)]
    samples = [{"site": site} for site in ["gut", "skin"] * 15]
    table = biom.Table(COUNTS.T, list("abcdefgh"), [f"S{k}" for k in range(30)], taxa, samples)
    with h5py.File(tmp_path / "a.biom", "w") as file:
        table.to_hdf5(file, "a test")
    source = open_source(tmp_path / "a.biom", covariates="site")
    assert_array_equal(np.asarray(source), COUNTS)
    assert list(source.aligned["covariates"].site[:2]) == ["gut", "skin"]
    assert source.annotations["taxon"]().taxonomy[1] == "k__B; p__1"


@pytest.mark.filterwarnings("error")
def test_h5ad_from_before_version_0_7(tmp_path):
    def table(names):
        return np.array([(name, 1.0) for name in names], [("index", "S3"), ("score", "f4")])

    with h5py.File(tmp_path / "a.h5ad", "w") as file:
        file["X"], file["obs"] = COUNTS[:, :2] / 2, table(map(str, range(30)))
        file["var"], file["raw.var"] = table("ab"), table("abcdefgh")
        write_compressed(raw := file.create_group("raw.X"), scipy.sparse.csr_array(COUNTS))
        raw.attrs.update(h5sparse_format="csr", h5sparse_shape=(30, 8))
    assert_array_equal(open_source(tmp_path / "a.h5ad"), COUNTS[:, :2] / 2)
    source = open_source(tmp_path / "a.h5ad", variable="raw")
    assert_array_equal(np.asarray(source), COUNTS)
    assert list(source.axes[1].labels) == list("abcdefgh")


def test_biom_annotations_are_typed(tmp_path):
    records = [{"age": "31.5", "site": "gut"}, {"age": "4", "site": "NA"}]
    table = biom.Table(COUNTS[:3, :2], list("xyz"), ["a", "b"], None, records)
    (tmp_path / "a.biom").write_text(table.to_json("a test"))
    source = open_source(tmp_path / "a.biom", covariates="age")
    assert list(source.aligned["covariates"].age) == [31.5, 4]
    with pytest.raises(InputError, match=r"'site' is missing .*'b'"):
        open_source(tmp_path / "a.biom", covariates="site")


def test_a_qiime_artifact(tmp_path):
    def artifact(name, content):
        with zipfile.ZipFile(tmp_path / "a.qza", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("45c1/provenance/action/metadata.tsv", "id\n")
            archive.writestr(f"45c1/data/{name}", content)
        return tmp_path / "a.qza"

    source = open_source(artifact("feature-table.biom", (INPUTS / "table.biom").read_bytes()))
    assert_array_equal(np.asarray(source), COUNTS)
    assert source.name.endswith("a.qza")
    path = artifact("stats.tsv", "sample-id\tinput\n#q2:types\tnumeric\nb\t70\na\t90\n")
    data = pd.DataFrame({"x": [1, 2]}, ["a", "b"])
    assert list(open_source(data, exposure="input", metadata=path).aligned["exposure"]) == [90, 70]
    with pytest.raises(InputError, match=r"holds 'tree\.nwk', and not one table"):
        open_source(artifact("tree.nwk", "(a,b);"))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
def test_lazy_and_backed_anndata(tmp_path, form):
    cells = pd.DataFrame({"batch": pd.Categorical(list("ab") * 15)}, [f"c{k}" for k in range(30)])
    data = anndata.AnnData(form(COUNTS), cells)
    data.write_h5ad(tmp_path / "a.h5ad")
    backed = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    lazy = anndata.experimental.read_lazy(tmp_path / "a.h5ad")
    for whole in (backed, lazy):
        for given, rows in ((whole, slice(None)), (whole[3:20], slice(3, 20))):
            source = open_source(given, covariates="batch")
            assert_array_equal(np.asarray(source), COUNTS[rows])
            assert list(source.axes[0].labels) == list(cells.index[rows])
            assert list(source.aligned["covariates"].batch) == list(cells.batch[rows])
            assert len(source.annotations["gene"]()) == 8
        whole.file.close()
