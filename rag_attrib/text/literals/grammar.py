"""The few closed classes of words that change how a literal is read, and that CLDR doesn't list.

None makes a fault by itself: a literal that they spare is read by the verifier like any other word.
"""

import regex


def _words(spaced: str, unspaced: str = "") -> str:
    """Whole words, where "~" stands for any ending, and pieces of the scripts that have no word boundaries."""
    whole = "|".join(spaced.split()).replace("~", r"\p{L}{0,6}").replace("_", " ")
    return "(?:" + "|".join([rf"(?<!\p{{L}})(?:{whole})(?!\p{{L}})", *unspaced.split()]) + ")"


def _any(spaced: str, unspaced: str = "") -> regex.Pattern[str]:
    return regex.compile(_words(spaced, unspaced), regex.I)


ENDING = regex.compile(r"e?[sn]|e|ly|i|[аеуы]|[ао][мвх]|е[вй]|ц[аеы]|ا")
BEFORE_UNIT = r"(?:business|working|calendar|full|more|extra|additional|рабочих|календарных|de) |[个個](?!月)"
# Number words that are other words too, in some language: the first kind nearly always, the second often.
SELDOM_NUMBERS = regex.compile(r"once|none|null|cent|bio|tri|se[cg][ou]nd[aeio]?s?|[이일사오구만조]")
ALSO_WORDS = regex.compile(rf"{SELDOM_NUMBERS.pattern}|due|seize|dos|sept|sei|[cq]uart[ao]s?")
# Ordinals, weekdays, and numerals that are mostly parts of other words, as in 十分 and 二度.
NO_CARDINAL = regex.compile(r"\p{Hangul}|[第周期曜]\p{Han}|\p{Han}[分度](?![钟鐘])|(?:th|rd|ième|[tsb]te[nrms]?)\b")

SHARES = [
    (
        _any(
            "half halb~ hälfte demi~ moitié medi[ao] mitad mei[ao] metade mezz~ metà пол(?:овин|час|год|тор)~ نصف",
            "半 반",
        ),
        0.5,
    ),
    (_any("quarter viertel~ quart cuarto quarto четверт~ ربع"), 0.25),
    (_any("twice doubl~ both pair couple doppel~ zweimal beide~ doble dobro doppio дважды вдвое مرتين", "倍"), 2),
    (_any("dozen dutzend douzaine docena dúzia dozzina"), 12),
    (_any("tripl~ dreifach~ втрое"), 3),
]
PERIODS = {
    (3, "month"): _any("quarter~ quartal~ viertelj~ trimestr~ квартал~ ежекварт~", "季度 四半期 분기"),
    (2, "week"): _any("fortnight~ quinzaine quincena~"),
    (1, "year"): _any("annual~ annum jährlich~ annuel~ anual~ annuo ежегодн~ سنوي~", "연간"),
    (1, "month"): _any("mo monatlich~ mensuel~ mensual~ mensa[li]s? mensil~ ежемесячн~ شهري~", "月 월"),
    (1, "week"): _any("wöchentlich~ hebdomadaire~ semanal~ settimanal~ wekelijks~ еженедельн~ أسبوعي~"),
    (1, "day"): _any("daily täglich~ quotidien~ di[aá]ri~ giornalier~ ежедневн~ круглосуточн~ يومي~ the_clock"),
}

_ABOUT = _words(
    """about around roughly approx~ nearly almost some over under above below than close_to up_to at_least
    etwa rund ca circa ungefähr knapp fast über unter als environ près presque plus_de moins_de unos unas casi cerca_de
    aproximadamente alrededor_de más_de menos_de quase mais_de quasi oltre più_di meno_di около примерно почти более
    менее свыше больше меньше حوالي نحو قرابة أكثر_من أقل_من""",
    "[~≈<>约約近약] 超过 不到 大概 およそ",
)
ABOUT_BEFORE = regex.compile(rf"(?r){_ABOUT}[ .*]{{0,3}}$", regex.I)
ABOUT_AFTER = regex.compile(r"\+| or (?:so|more)|\p{L}{0,2} ?(?:[多余여]|左右|以上|ほど|程度|前後|近く|이상|정도)")
_YEARS = _words("années años anos anni jaren lat(?:a|ach)? década_de")
# Matched at a number: "1970s", "her 40s", "70er", "les années 70". A bare "30s" is seconds.
DECADE = regex.compile(
    rf"(?<={_YEARS} '?)(?:\d\d)?\d0\b|(?:\d\d)?\d0(?:er\b| ?年代|년대|-[хе]\b)|\d{{3}}0'?s\b"
    rf"|(?<='|{_words('the his her their your my early mid late')}[ -])\d0'?s\b",
    regex.I,
)

AND = _words("and or und oder et ou y o e en of i lub и или", "[和与及或と]")
# A claim that totals or compares has worked something out, though it may not say from what.
COMBINES = _any(
    """total~ together altogether combined in_all adds? comes?_to left remain~ spare short than longer shorter
    differen~ margin extra (?:by|um|up|down|rose|fell|grew)(?=_\\W?\\d) insgesamt zusammen gesamt~
    übrig noch als ensemble rest[ae]n?t? de_plus de_moins junt[oa]s quedan? sobra~ más_que a_mais insieme in_più samen
    totaal razem łącznie всего итого вместе оста~ чем المجموع إجمالي متبقي कुल""",
    "[共剩比] 合计 合計 残り より 총 합계 남 보다",
)
MINUS = _any(
    """minus negativ~ below loss~ debt deficit discount~ overdra~ unter verlust~ rabatt moins sous perte bajo menos
    abaixo meno sotto минус ниже мороз~ تحت سالب""",
    "零下 负 マイナス 氷点下 영하 마이너스",
)
STATES_VALUE = regex.compile(
    rf"(?r)(?:{_words('is was are were at ist war beträgt est es é è составляет')}|[:=|为是はが은는])[ *]{{0,3}}$",
    regex.I,
)

_PARTS = _words(
    """steps? passages? sources? documents? tips? methods? ways? reasons? words? sentences? schritt~ quelle~ étapes?
    pasos? fuentes? pass[oi]s? passaggi~ etapas? font[ei]s? шаг~ источник~ способ~ ا?ل?خطو~ ا?ل?مصدر""",
    "个?步骤? 来源 文档 ステップ 手順 단계 출처",
)
_SECTIONS = _words(
    """sections? chapters? articles? clauses? pages? fig~ tab(?:le|elle|leau|la|ell?a) versi?[oóã]~ rules? art no nr
    abschnitt kapitel artikel seite abb~ chapitre sección seção sezione cap[ií]t[ou]lo art[ií]c[ou]lo artigo p[aá]gina
    hoofdstuk stap rozdział krok раздел~ глав~ стать~ пункт~ рис~ таблиц~ верси~ ا?ل?قسم ا?ل?مادة ا?ل?فصل धारा चरण""",
    "[第図图表제#№] 版本 バージョン 버전",
)
# "Section 4.2", "step 3", and the number of a list's item or of a heading
LABELS = regex.compile(
    rf"(?i:{_PARTS}|{_SECTIONS})\.? ?\d[\d.]*+|(?m:(?<=^|[.…§#] ))\d\d?(?:\.\d\d?)*+(?=[.)] |  | \p{{Lu}})"
)
# "Step 2", "passages 1 and 3", "3 easy steps", "Option 1:", "24/7", "out of 5", "7 days a week"
OWN_NUMBERS = regex.compile(
    rf"{_PARTS}(?: count)?:? ?#?\d{{1,3}}(?:(?:, ?| ?[-–&] ?|,? \p{{L}}{{1,3}} )\d\d?)*(?![.,]?\d)"
    rf"|(?<![\d.,\p{{Sc}}])1?\d(?:[ -](?:\p{{L}}{{4,10}} )?|つの)?{_PARTS}|(?<![\d.,])\d{{1,3}}[ -]words?\b"
    r"|^[\W_]{0,8}\p{L}{2,12} ?#?\d\d?(?=[*_]{0,2}(?:[):](?!\d)| [-–—] \D))"
    r"|\[\^?\d\d?(?:, ?\d\d?)*\]"
    r"|\b24 ?[/x×] ?7\b|\b24 ?h? ?(?:/|sur) ?24\b|\b7 ?j?(?:ours)? ?(?:/|sur) ?7\b|\b\w+ days (?:a|per|of the) week"
    r"|(?<=[\d.] ?(?:stars? )?(?:/|out of|von|sur|из) ?)(?:5|10|100)\b(?![.,/]\d)|(?<=out of )(?:5|five)\b"
    r"|\b\d\d?(?:st|nd|rd|th)[ -]century|(?<=\b(?:the|these|those) )(?:two|three|four|five) ",
    regex.I,
)

_SUCH_AS = _words(
    r"e\.g\. example instance such_as like z\._?B\. exemple ejemplo exemplo esempio например", "例如 例えば"
)
EXAMPLE = regex.compile(rf"(?r){_SUCH_AS}[,: ]{{0,3}}`?$", regex.I)
DENIAL = _any(
    r"not no cannot \p{L}+n't nicht kein~ pas aucun~ não non не нет لا ليس لم", "[不没无] ません ない 없 않 아니"
)
_MY = _words("my our mein~ unser~ mon ma mes mi mis meu minha mi[oa] мо[йяюеё]~", "我的 私の 제 내")
_CONTACT = (
    r"mail|phone|tel[eé]f|n[uú]m[bm]?[eé]r|mobil|cell|handy|ad+res|direcci|endere|indirizz|correo|courriel|dom[aií]"
    r"|site|url|webhook|server|почт|номер|адрес|сайт|邮箱|电话|手机|メール|電話|이메일|번호"
)
# What stands before users' own address or command: "my new e-mail is", "send it to me at", "when I run".
OWN_DATA = regex.compile(
    rf"(?r)(?:{_MY}[^.?!,]{{0,16}}(?:{_CONTACT})|بريدي|رقمي|هاتفي|\bme (?:at|on)\b"
    r"|\b(?:when I|I(?: ran| tried| typed| used|'m)))"
    r"(?:[^?!.]|\.(?! )){0,24}$",
    regex.I,
)
