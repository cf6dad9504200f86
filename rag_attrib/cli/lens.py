"""`rag-attrib lens`."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..audit.reading import read_rows
from ..audit.results import require_writable
from ..audit.saved import keyed
from ..errors import InputError, ScoringError
from ..guard.guard import Guard
from ..models.local.handle import DEFAULT_MODEL
from ..report import refuse_foreign_page, write_page
from .display import plain
from .options import Exit, add_layout, add_model, add_verifier, make_layout

if TYPE_CHECKING:
    from ..lens import LensResult


def register(commands: Any) -> None:
    parser = commands.add_parser("lens", help="find the heads and MLPs that use the context")
    parser.add_argument("file", help="rows as for `check`")
    parser.add_argument("--json", action="store_true", help="print an object for each row")
    parser.add_argument("--html", type=Path, metavar="PAGE", help="write the report, with heat maps")
    add_layout(parser)
    add_model(parser)
    add_verifier(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from ..lens import Lens

    records, code, seen = [], Exit.OK, 0
    require_writable([options.html], [options.file])
    refuse_foreign_page(options.html)
    lens = Lens(options.model or DEFAULT_MODEL, device=options.device, trust_remote_code=options.trust_remote_code)
    guard = Guard(lens.scorer, verifier=options.verifier)
    for row in read_rows(options.file, make_layout(options)):
        seen += 1
        place = {"id": row.id, "line": row.line}
        try:
            if not row.request:
                raise InputError(row.error)
            request = row.request.arguments()
            result = lens.inspect(**request)
        except (InputError, ScoringError) as error:
            print(f"Line {row.line}: {str(error).removeprefix(f'Line {row.line}: ')}", file=sys.stderr)
            code = Exit.INCOMPLETE
            if options.json:
                print(json.dumps({**place, "error": str(error)}), flush=True)
            continue
        if options.json:
            print(json.dumps({**place, **result.to_dict()}), flush=True)
        else:
            print(f"Line {row.line}\n{_described(result)}")
        if options.html:
            records.append({**place, **guard.check(**request).to_dict(), "lens": result.to_dict()})
    if not seen:
        raise InputError("The input has no rows.")
    if records:
        write_page(options.html, keyed(records))
    return code


def _described(result: LensResult) -> str:
    layers = sorted(range(len(result.mlps)), key=lambda layer: -result.mlps[layer])[:5]
    lines = {
        "top sentence": [plain(result.sentence.quote)],
        "top heads": [f"{layer}.{head} ({result.heads[layer][head]:.2f})" for layer, head in result.top_heads(5)],
        "top MLPs": [f"{layer} ({result.mlps[layer]:.2f})" for layer in layers],
        "Spearman of gain against JSD": [f"{n} {rho:.2f}" for n, rho in result.correlation.items() if rho is not None],
    }
    return "\n".join(f"  {name}: {', '.join(parts)}" for name, parts in lines.items())
