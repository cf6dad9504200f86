"""The default models, each tied to the files that the gate was fitted on. To change one, fit the gate again."""

from typing import NamedTuple


class Pin(NamedTuple):
    """`checksums` are the hub's own: git's SHA-1 for a small file, and SHA-256 for a large one."""

    commit: str
    checksums: dict[str, str]


SCORER = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_BASE = "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"
LARGE_BASE = "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli"

PINS = {
    SCORER: Pin(
        "12fd25f77366fa6b3b4b768ec3050bf629380bac",
        {
            "config.json": "36293b6099200eb8aeb55ae2c01bca2ba46d80d0",
            "generation_config.json": "da6c4d71a43aa7e6f785bdbb28ea5025438a73fa",
            "merges.txt": "69503b13f727ba3812b6803e97442a6de05ef5eb",
            "special_tokens_map.json": "44719d2e365acac0637fd25a3acf46494ca45940",
            "tokenizer.json": "f922b1797f0c88e71addc8393787831f2477a4bd",
            "tokenizer_config.json": "8c7b22013909450429303ed10be4398bd63f5457",
            "vocab.json": "0ad5ecc2035b7031b88afb544ee95e2d49baa484",
            "model.safetensors": "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c",
        },
    ),
    SMALL_BASE: Pin(
        "b5113eb38ab63efdd7f280f8c144ea8b13f978ce",
        {
            "config.json": "55f2e5c85e7becd0f4214f663141399697b94356",
            "tokenizer.json": "e23095eb61ba944c7be3a5d3e8ec19e37ce7ced0daa03550bde03e83c21b3f8a",
            "model.safetensors": "7c8e29f1115986d032e92b0fbaa0bdef1062a46f658b08705f237c05014a8541",
        },
    ),
    LARGE_BASE: Pin(
        "b3546ea6b0346eb6f8d5d68b13c7dc6d0376b3d7",
        {
            "config.json": "4132f0331b3d94b85de11ade18e48e0dae07d2d2",
            "tokenizer.json": "08e1fd9af8a65c4ab19cb0b3f6e1a83ee911f8fb",
            "model.safetensors": "c03cd208bf920b4fbbb182a0535859a566e8acc3477d2b536bf87b769978524b",
        },
    ),
}
