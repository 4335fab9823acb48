"""firstsight ota, where updates are signed: init, publish, renew and rotate."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.memory.store import Memory
from firstsight.runtime.paths import memory_path

from .common import JsonFlag, ModelOption, counted, field_lines, note, progress, report

if TYPE_CHECKING:
    from ..publishing.signing import Signer

app = typer.Typer()

_Repository = Annotated[Path, typer.Argument(metavar="REPO", help="The repository's folder.")]
_Days = Annotated[
    int | None,
    typer.Option(min=1, max=1825, help="How long signatures last from now on; 90 at first."),
]


@app.command()
def init(repository: _Repository, days: _Days = None, as_json: JsonFlag = False) -> None:
    """Start an update repository. Its private keys stay in this home."""
    from ..publishing.signing import DEFAULT_DAYS, Signer

    _report_signed(as_json, Signer.create(repository, days or DEFAULT_DAYS), "started")
    note(f"on each robot, run: firstsight ota trust {repository / 'root.json'}")


@app.command()
def publish(
    repository: _Repository,
    packs: Annotated[bool, typer.Option(help="Carry the model packs.")] = True,
    days: _Days = None,
    model: ModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Sign this home's named objects and packs as the next version."""
    from firstsight.runtime.config import load_config
    from firstsight.runtime.recognition.orthographic.recipes import CLOUD_PACK
    from firstsight.runtime.recognition.pack import load_pack, pack_of_encoder

    from ..publishing import releases
    from ..publishing.signing import signer_of

    with signer_of(repository) as signer:
        memory, config, cloud_pack = Memory(memory_path()), load_config(), None
        model = model or config.model
        pack = load_pack(model) if model else pack_of_encoder(memory.encoder_id()) or load_pack()
        with suppress(FirstsightError):
            cloud_pack = load_pack(CLOUD_PACK)
        signer.ledger.days = days or signer.ledger.days
        result = releases.publish(
            signer,
            memory,
            pack,
            cloud_pack,
            with_packs=packs,
            with_camera_crops=config.updates.share_camera_crops,
            progress=lambda names: progress(names, "Publishing", len(names)),
        )
    if left_out := result["provisional_left_out"]:
        note(f"left out {counted(left_out, 'provisional object')}; only renamed ones are shared")
    if not result["objects"] and result["version"] > 1:
        note("this version holds no objects, so robots drop all that earlier ones brought")
    text = (
        f"published version {result['version']} with {counted(result['objects'], 'object')} "
        f"({result['written_bytes'] / 1e6:.1f} MB new); it expires at {result['expires']}"
    )
    report(as_json, result, text)


@app.command()
def renew(repository: _Repository, days: _Days = None, as_json: JsonFlag = False) -> None:
    """Sign the same version anew, before its signatures expire."""
    from ..publishing.releases import require_whole
    from ..publishing.signing import signer_of

    with signer_of(repository) as signer:
        require_whole(signer)
        signer.ledger.days = days or signer.ledger.days
        signer.sign()
    _report_signed(as_json, signer, "renewed")


@app.command()
def rotate(
    repository: _Repository,
    root: Annotated[bool, typer.Option(help="Replace the root key too.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Replace the signing keys. Robots take the new ones with their next pull."""
    from ..publishing.releases import require_whole
    from ..publishing.signing import signer_of

    with signer_of(repository) as signer:
        require_whole(signer)
        signer.rotate(frozenset(["targets", "snapshot", "timestamp", *["root"] * root]))
    _report_signed(as_json, signer, "gave new keys to")


def _report_signed(as_json: bool, signer: "Signer", verb: str) -> None:
    from firstsight.runtime.updates.state import utc_text
    from firstsight.runtime.updates.trust import fingerprint

    value = {
        "repository": str(signer.repository),
        "version": signer.ledger.version,
        "root_version": signer.root.signed.version,
        "fingerprint": fingerprint(signer.root),
        "root_key": str(signer.key_path("root")),
        "expires": utc_text(signer.ledger.expires_unix_s),
    }
    lines = field_lines(value)[1:]
    report(as_json, value, "\n".join([f"{verb} {signer.repository}", *lines]))
