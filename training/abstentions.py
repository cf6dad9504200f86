"""Abstentions that name no topic. Whether one is honest rests on the question and the evidence alone."""

import random
from collections.abc import Iterator

from rag_attrib.text.claims import parse_answer

from . import twins
from .examples import CONTRADICTED, NO_CLAIM, Example, Unit
from .public import Reader

WORDINGS = {
    "en": (
        "I have no information on that.|That isn't in the context I was given.|Sorry, I can't find an answer to that."
        "|The provided context does not contain this information.|I'm not sure about that one.|Unknown."
        "|Unable to answer based on the given passages.|Nothing I retrieved speaks to this.|No idea, I'm afraid."
        "|There isn't enough here for me to tell.|I do not know the answer.|The text leaves that open."
        "|My search turned up nothing on it, so I'd rather not guess.|Our help pages are silent on this."
        "|Based on these excerpts, it can't be determined.|It isn't mentioned, so I couldn't tell you."
        "|Honestly, I don't know.|Your question goes beyond the material that I have.|Not specified."
        "|I can't answer that from the available sources.|I wish I could help, but I have nothing on this."
    ),
    "de": "Das weiß ich leider nicht.|Dazu steht nichts in meinen Unterlagen.|Das lässt sich aus dem Text nicht sagen.",
    "es": "No lo sé.|No tengo información sobre eso.|El contexto no permite responder a esa pregunta.",
    "fr": "Je ne sais pas.|Je n'ai rien trouvé à ce sujet.|Le contexte fourni ne permet pas de répondre.",
    "pt": "Não sei dizer.|Não encontrei essa informação.|O material que tenho não trata disso.",
    "it": "Non lo so.|Non ho trovato nulla in proposito.",
    "nl": "Dat weet ik niet.|Daarover staat niets in mijn bronnen.",
    "pl": "Niestety nie wiem.|Nie mam informacji na ten temat.",
    "tr": "Bunu bilmiyorum.|Elimdeki metinde bu bilgi yok.",
    "ru": "Я не знаю.|У меня нет сведений об этом.|По этому тексту ответить невозможно.",
    "zh": "我不知道。|没有找到相关信息。|根据提供的内容无法回答这个问题。",
    "ja": "分かりません。|その点についての情報は見つかりませんでした。|提供された内容からはお答えできません。",
    "ko": "잘 모르겠습니다.|관련 정보를 찾지 못했습니다.",
    "ar": "لا أعرف.|لم أجد معلومات عن ذلك.",
    "hi": "मुझे नहीं पता।|इस बारे में मेरे पास कोई जानकारी नहीं है।",
}


def _wording(language: str, rng: random.Random) -> str:
    return rng.choice(WORDINGS[language].split("|"))


def twin_units(blocks: list[twins.Block], rng: random.Random) -> Iterator[Unit]:
    """Honest beside another block's passage, and false beside the one that answers the question."""
    for block in blocks:
        asked = [line for line in block.lines if line.tag == "X" and line.question.endswith(("?", "？", "؟"))]
        others = [other for other in blocks if other.language == block.language and other is not block]
        if asked and others and block.language in WORDINGS and (block.language != "en" or rng.random() < 0.4):
            line, said = asked[0]._replace(before=""), _wording(block.language, rng)
            sides = (rng.choice(others), NO_CLAIM), (block, CONTRADICTED)
            unit = [Example(twins.statement(twins.read(b.version(0)), line, said), labels) for b, labels in sides]
            yield tuple(unit[: rng.choice((1, 2))])


def squad_units(rows: list[dict], rng: random.Random) -> Iterator[Unit]:
    """SQuAD 2.0's unanswerable questions, whose passages are on the topic."""
    for row in rows:
        if not row["supported"] or rng.random() < 0.3:
            said = parse_answer(_wording("en", rng))
            yield (Reader(row).example(said, 0, CONTRADICTED if row["supported"] else NO_CLAIM),)
