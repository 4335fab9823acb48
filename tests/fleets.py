"""Homes that publish and pull in this process, with model packs so small that they cost nothing."""

import os
import zlib
from contextlib import contextmanager
from hashlib import sha256

import msgspec
import numpy as np
from onnx import TensorProto, helper, numpy_helper

from firstsight.runtime.crops import Crop
from firstsight.runtime.memory.integrity import check
from firstsight.runtime.memory.store import Memory
from firstsight.runtime.recognition import pack as packs
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.recognizer import Recognizer
from firstsight.runtime.recognition.views import encoded_view
from firstsight.runtime.updates import installer, state, trust
from firstsight.runtime.updates.switching import Host
from firstsight.tools.publishing import releases
from firstsight.tools.publishing.chunks import Chunks
from firstsight.tools.publishing.signing import Signer, signer_of

_PLAIN = packs.Preprocessing((0.5, 0.5, 0.5), (0.3, 0.3, 0.3))


def picture(thing, view=0):
    """Coloured squares. Each view of a thing is a little different."""
    seed = zlib.crc32(thing.encode())
    colors = np.random.default_rng(seed).integers(20, 236, (4, 4, 3))
    colors += np.random.default_rng([seed, view]).integers(-12, 13, colors.shape)
    return Crop(colors.astype(np.uint8).repeat(56, 0).repeat(56, 1), np.ones((224, 224), bool), 0.2)


def _graph(nodes, inputs, outputs, **constants):
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
        for names in (inputs, outputs)
    )
    tensors = [numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()]
    nodes = [helper.make_node(kind, ins, [out], **more) for kind, ins, out, more in nodes]
    graph = helper.make_graph(nodes, "tiny", inputs, outputs, tensors)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


def tiny_pack(folder, length=48, least_cosine=0.9, padding_bytes=0):
    """A real encoder and head. Each `length` is another encoder."""
    weights = np.linalg.qr(np.random.default_rng(length).normal(size=(length, 48)))[0].T
    encoder = _graph(
        [
            ("AveragePool", ["image"], "means", {"kernel_shape": [56, 56], "strides": [56, 56]}),
            ("Reshape", ["means", "flat"], "row", {}),
            ("MatMul", ["row", "weights"], "raw", {}),
            ("LpNormalization", ["raw"], "features", {}),
            ("Identity", ["patches"], "tokens", {}),
        ],
        ["image", "mask"],
        ["features", "tokens"],
        flat=[48],
        weights=weights.astype(np.float32),
        patches=np.full((16, 64), 0.125, np.float32),
    )
    encoder.doc_string = np.random.default_rng(0).bytes(padding_bytes // 2).hex()
    head = _graph(
        [
            ("MatMul", ["views", "query"], "cosines", {}),
            ("ReduceMax", ["cosines", "axis"], "best", {"keepdims": 0}),
            ("Sub", ["best", "least"], "lead", {}),
            ("Sigmoid", ["lead"], "scores", {}),
        ],
        ["query", "views"],
        ["scores"],
        axis=[1],
        least=np.float32(least_cosine),
    )
    webp = picture("reference").to_webp()
    files = {"float": encoder.SerializeToString(), "head": head.SerializeToString()}
    hashes = {}
    folder.mkdir(parents=True, exist_ok=True)
    for kind, content in {**files, "reference": webp}.items():
        hashes[kind] = sha256(content).hexdigest()
        (folder / packs.file_name(kind, hashes[kind])).write_bytes(content)
    image = _PLAIN.inputs(Crop.from_webp(webp))["image"]
    features = image.reshape(3, 4, 56, 4, 56).mean(axis=(2, 4)).ravel() @ weights
    manifest = packs.Manifest(
        2,
        folder.name,
        f"tiny-{length}",
        _PLAIN,
        length,
        {"float": packs.Graph(hashes["float"], 1.0, 1.0)},
        packs.Reference(hashes["reference"], (features / np.linalg.norm(features)).tolist()),
        packs.Head("vectors", "cosine", hashes["head"], 0.5, 5, 3),
    )
    (folder / packs.MANIFEST_FILE).write_bytes(msgspec.json.encode(manifest))
    return packs.read_pack(folder)


class Site:
    """One machine: a home, and a folder of packs that it may share with others."""

    def __init__(self, home, models=None):
        self.home, self.models = home, models or home.with_name(f"{home.name}-models")
        self.repository = home.with_name(f"{home.name}-repository")
        self.environment = {"FIRSTSIGHT_HOME": str(home), "FIRSTSIGHT_MODELS": str(self.models)}

    @contextmanager
    def here(self):
        before = dict(os.environ)
        os.environ.update(self.environment)
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)

    @property
    def memory(self):
        return Memory(self.home / "memory.db")

    def encoder(self):
        with self.here():
            return Encoder(packs.load_pack())

    def learn(self, name, thing=None, views=range(3), origin="render"):
        encoder = self.encoder()
        own = [encoded_view(encoder, picture(thing or name, n), origin) for n in views]
        self.memory.add(name, own, encoder_id=encoder.pack.manifest.encoder_id)

    def labels(self, *things):
        """For a view that nobody was taught, by a memory that passes its check."""
        check(self.memory.path)
        recognizer = Recognizer(self.encoder(), self.memory)
        return [recognizer.recognize([picture(thing, 99)]).label for thing in things]

    def names(self):
        return {entry.name: entry.origin for entry in self.memory.entries()}

    def init(self):
        with self.here():
            Signer.create(self.repository, 90)

    @contextmanager
    def signer(self):
        with self.here(), signer_of(self.repository) as signer:
            yield signer

    def publish(self, cloud_pack=None, **options):
        with self.signer() as signer:
            return releases.publish(signer, self.memory, packs.load_pack(), cloud_pack, **options)

    def sign(self, objects, encoder_id="tiny-48", index=None, pack=None):
        """What a faulty publisher might: `objects` has each name's bytes, unchecked."""
        with self.signer() as signer:
            chunks = Chunks(self.repository, {}, 0)
            blobs = {name: chunks.put(data) for name, data in objects.items()}
            root = index(chunks) if index else chunks.put_index(blobs)
            releases.sign_release(signer, chunks, encoder_id, root, pack and pack(chunks))

    def trust(self, publisher):
        with self.here():
            trust.trust(publisher.repository / "root.json")

    def pull(self, source, host=None, **options):
        with self.here():
            text = str(source.repository if isinstance(source, Site) else source)
            return installer.pull(text, host or Host(), **options)

    def rollback(self):
        with self.here():
            return installer.rollback(Host())

    def status(self):
        with self.here():
            return state.status()


def small_fleet(folder):
    """A publisher that knows a mug, and a robot that has pulled it and learned a box itself."""
    publisher, robot = Site(folder / "publisher"), Site(folder / "robot")
    tiny_pack(publisher.models / "tiny")
    publisher.learn("mug")
    publisher.init()
    publisher.publish()
    robot.trust(publisher)
    robot.pull(publisher)
    robot.learn("box", origin="camera")
    return publisher, robot
