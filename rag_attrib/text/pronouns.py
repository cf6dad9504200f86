"""Can a sentence be read without the one before it? Told from closed classes of words, where they are known."""

from __future__ import annotations

from typing import NamedTuple

import regex


class _Language(NamedTuple):
    """Patterns for whole words. One with a `^` counts only at the start of a sentence."""

    common: str  # what gives the language away
    pointers: str  # pronouns, and connectives that carry on from what was said
    subject: str = ""  # in a language that may leave a subject out, what shows that there is one


_LANGUAGES = (
    _Language(
        "the|is|are|was|has|have|of|and|to|for|from|with|at|you|it|its|they|there|every|costs",
        "it|its|he|him|his|she|hers?|they|them|theirs?|this|these|those|such|both|former|latter|the same|"
        "(?:in|on|at|by|of|for|from|with(?:in)?|after|before|during|until|since|when|once|if|because) that|"
        "(?:if|do|doing) (?:so|not(?=,))|^(?:that|then|next|afterwards?|finally|otherwise|instead|therefore|thus|"
        "so|but|however|or|each|either|neither|others?|another)",
    ),
    _Language(
        "der|die|das|den|ist|sind|und|für|mit|von|im|hat|eine?|nicht|kostet",
        r"er|es|ihn|ihm|(?-i:sie|ihr\w*)|sein\w+|dies\w*|beide|da(?:bei|für|mit|nach|von|zu|her|rin)|dort|"
        r"^(?:sie|ihr\w*|sein|(?:das|der|die) (?-i:\p{Ll}+)|dann|sonst|andernfalls|deshalb|aber|anschließend)",
    ),
    _Language(
        "le|les|est|sont|et|des|du|pour|avec|au|une|vous|par",
        "ils?|elles?|lui|leurs?|son|sa|ses|ce|cet|cette|ces|cela|ceci|ça|c|celui|celle|ceux|^(?:ensuite|puis|sinon|mais)",
    ),
    _Language(
        "het|een|van|zijn|voor|niet|met|kost|heeft",
        r"hij|zij|ze|hem|haar|hun|dit|deze|daar\w*|^(?:dat|die|zijn|het (?:is|\w+t)|dan|anders|maar)",
    ),
    _Language(
        "и|в|на|не|что|для|по|это|стоит",
        r"он[аои]?|н?(?:его|её|ее|их|ему|ей|им)|н[её]м|эт(?:о|а|и|от|у)\w{0,2}|там|^(?:затем|потом|иначе|поэтому|но)",
    ),
    _Language("है|हैं|का|की|के|में", r"यह|वह|ये|वे|(?:इस|उस|इन|उन)\w{0,3}|^(?:फिर|लेकिन)"),
    _Language(
        "el|los|las|y|del|es|está|con|por|para|cuesta",
        "él|ell[ao]s?|sus?|est[aeo]|est[ao]s|es[aeo]|es[ao]s|amb[ao]s|^(?:luego|después|entonces|pero)",
        "^(?:el|la|los|las|una?)",
    ),
    _Language(
        "il|gli|è|di|della|che|sono|per|costa",
        "ess[aeio]|lui|lei|loro|su[aeo]|suoi|quest[aeio]|quel|quell[aeio]|ciò|^(?:poi|quindi|altrimenti|ma)",
        "^(?:il|lo|la|i|gli|le|l|un[ao]?)",
    ),
    _Language(
        "os|é|são|não|uma|com|em|da|custa",
        "d?el[ae]s?|seus?|suas?|[dn]?es[st][ae]s?|is[st]o|amb[ao]s|^(?:depois|então|mas)",
        "^(?:os?|as?|uma?)",
    ),
    _Language("في|من|على|إلى", "و?(?:هو|هي|هم|هذا|هذه|ذلك|تلك|إنها?)|^(?:ثم|لكن)", r"^ال\w+"),
)
# Scripts in which these are not words of their own.
_POINTER = regex.compile(r"[它他她其该該此这這那彼]|[こそあ][れのこちら]|มัน|นี้|นั้น|\b(?:그|이것|이는|이 |해당)")
_TOPIC = regex.compile(r"^.{1,20}?(?:(?<![にで])は|[은는] )")
_NAME = regex.compile(r"(?<=[\p{L},] )\p{Lu}\p{Ll}")
_OPENING = 30  # characters in which a subject is looked for


def points_back(sentence: str, before: str) -> bool:
    """Whether it has a pronoun, with no name ahead of it to stand for. `before` helps to tell the language."""
    sentence, language = _bare(sentence), _language(f"{before} {sentence}")
    head = sentence[: name.start()] if (name := _NAME.search(sentence)) else sentence
    possible = [language] if language else _LANGUAGES
    return bool(_POINTER.search(head)) or any(_count(p.pointers, head) for p in possible)


def has_subject(sentence: str, before: str) -> bool:
    """False where the subject may have been left out, as it often is in Spanish, Chinese or Japanese."""
    sentence, language = _bare(sentence), _language(f"{before} {sentence}")
    if language is None:
        return bool(_TOPIC.match(sentence))
    return not language.subject or bool(_count(language.subject, sentence))


def names_something(sentence: str) -> bool:
    return bool(_NAME.search(sentence, 0, _OPENING))


def _language(text: str) -> _Language | None:
    best = max(_LANGUAGES, key=lambda language: _count(language.common, text))
    return best if _count(best.common, text) else None


def _count(words: str, text: str) -> int:
    return len(regex.findall(rf"(?i)\b(?:{words})\b", text))


def _bare(sentence: str) -> str:
    return regex.sub(r"^\W+|[*_]", "", sentence)
