"""Greetings, abstentions and polite framing: the clauses that assert nothing about the world.

These lists allow text past the gate unchecked, so each entry is a closed phrase, or has an open topic that ends at
the first sign of a new clause. Whatever they don't match is a claim.
"""

from __future__ import annotations

import regex

_ADJECTIVE = r"(?:provided|given|available|retrieved|above|supplied|following|structured|current|news|these|other) "
_NOUN = (
    r"(?:passages?|documents?|documentation|context|sources?|texts?|information|data|articles?|excerpts?"
    r"|knowledge base)"
)
_DOCS = (
    rf"(?:(?:the|these|this|my|your|our|any of the) )?(?:{_ADJECTIVE}){{0,3}}{_NOUN}(?: information)?"
    r"(?: \d\d?(?:(?:,| and|, and) (?:passage )?\d\d?){0,4})?"
    r"(?: (?:that )?(?:you |you've |you have )?(?:provided|given|available|above|shared|I have))?"
    r"(?: in (?:the )?JSON format)?"
)
_NEW_CLAUSE = (
    r"\b(?:but|however|although|though|because|since|yet|whereas|while|except|so|which (?:is|was|are|were)|"
    r"that(?! (?:question|one|topic|information)\b|\p{P}|$| (?:in|from) )|other than|apart from|beyond|besides"
    r"|probably|maybe|perhaps|likely|as (?:it|the|they)|"
    r"and (?:it|they|he|she|I|its|there|the \w+ (?:is|was|are|were)))\b| - "
)
_WORDS = rf"(?:(?!{_NEW_CLAUSE})[^,;:—–(.!?]){{0,200}}+"
_TOPIC = (
    rf"{_WORDS}(?:, (?:such as|including|like) {_WORDS}(?:, {_WORDS}){{0,6}}"
    rf"|(?:, {_WORDS}){{0,4}}?, (?:or|nor) {_WORDS})?"
)
_NOT = r"(?:do not|don't|does not|doesn't|did not|didn't|cannot|can not|can't|could not|couldn't)"
_CLEARLY = r"(?:(?:really|explicitly|directly|specifically|clearly|actually|currently|seem to|appear to) )?"
_HELP = (
    r"(?:help|assist)(?: you)?(?: with (?:that|this|anything else|something else|your question))?(?: today| further)?"
)
_MORE = (
    r"(?:any |some )?(?:more |other |further |additional |follow-up )?"
    r"(?:questions?|help|assistance|information|details?|context|clarifications?|concerns|anything(?: else| more)?)"
)
_IF_NEEDED = (
    rf"(?:if|should) (?:you(?: have| need| want| require|'d like| would like)(?: to know)? (?:{_MORE}|more)"
    rf"(?: or (?:if you )?(?:need |have )?{_MORE})?(?: (?:about|on|with) (?:this|that|it)(?: topic)?)?"
    rf"|there(?:'s| is) anything else(?: (?:I can {_HELP}(?: with)?|you need|you'd like to know))?)"
)

_ENGLISH = [
    r"(?:hello|hi|hey|greetings|welcome|good (?:morning|afternoon|evening|day))(?: there| again| back)?",
    r"sure(?: thing)?|certainly|of course|okay|ok|alright|all right|well|great|got it|understood|I see|no problem",
    r"(?:that's |that is |what )?(?:an? )?(?:very |really )?(?:good|great|excellent|interesting) question",
    r"(?:thanks|thank you)(?: (?:very|so) much)?"
    r"(?: for (?:asking|reaching out|contacting us|(?:your|the) (?:question|patience|message)))?",
    r"(?:you're|you are) (?:very |most )?welcome|my pleasure|good ?bye|bye|take care|good luck|enjoy|best regards"
    r"|cheers",
    r"have an? (?:good|great|nice|wonderful|lovely) (?:day|one|evening|weekend)|(?:nice|glad|pleased) to meet you",
    r"(?:I'm |I am )?(?:so |very |really )?sorry(?: to hear that| about that)?|I'm afraid|I am afraid|unfortunately",
    r"(?:(?:I |my )?apologi(?:[sz]e|es)|sorry)(?: for (?:the|any) (?:confusion|inconvenience|trouble))?",
    rf"(?:I'm |I am |I'd be |I would be |I'll be )?(?:always |more than )?(?:happy|glad|here) (?:to|I could) {_HELP}",
    rf"(?:I can|let me) {_HELP}|(?:how|what)(?: else)? (?:can|may) I (?:{_HELP}(?: with)?|do for you)(?: today)?",
    r"(?:I'm|I am) (?:doing )?(?:well|fine|good|great)|how are you(?: doing)?(?: today)?",
    r"(?:I'm|I am|as) (?:an? |your )(?:AI |virtual |helpful )*(?:assistant|language model|AI|chatbot)",
    r"(?:I )?hope (?:this|that|it)(?: information| answer| summary)? "
    r"(?:helps?(?: you)?|(?:is|was) (?:helpful|useful)|answers your question)",
    r"(?:please |just )?(?:(?:feel free|don't hesitate|do not hesitate) to )?(?:let me know|ask(?: me)?|reach out)"
    rf"(?: {_MORE})?(?: {_IF_NEEDED}(?: or {_IF_NEEDED})?)?",
    _IF_NEEDED,
    rf"(?:is there|do you (?:have|need)) {_MORE}"
    rf"(?: (?:that )?(?:I can {_HELP}(?: with)?|you(?:'d| would) like to know))?(?: today)?",
    rf"(?:would you like|do you want)(?: to know)? (?:{_MORE}|more)|what(?: else)? would you like to know",
    r"(?:please|(?:could|can) you(?: please)?) "
    r"(?:(?:rephrase|clarify)(?: (?:that|your question|the question))?|be more specific"
    rf"|(?:provide|give me|share) {_MORE})",
    r"(?:based (?:solely |only )?(?:up)?on|according to|as (?:stated|mentioned|noted|described) in|from|in|using"
    rf"|given) (?:the information (?:provided |given )?in )?{_DOCS}",
    r"in (?:summary|short|conclusion|brief)|to (?:summari[sz]e|sum up|answer your question)|overall|therefore"
    r"|however|note",
    r"here(?:'s| is) (?:what I found|(?:the|my) answer)"
    r"|(?:the )?(?:short |final |correct )?answer(?: to (?:the|your) (?:original )?question)?(?: is)?(?=:)",
    rf"this (?:information )?(?:can be found|is (?:stated|mentioned|found)) in {_DOCS}",
    r"(?:please|you (?:can|could|may want to)) (?:contact|consult|check(?: with)?|refer to) (?:our |the |an? |your )?"
    r"(?:customer |official )?(?:support|service|team|documentation|website|professional|doctor)(?: team)?"
    rf"(?: directly)?(?: for {_MORE})?",
    # Abstentions
    rf"(?:(?:I'm|I am) (?:afraid|sorry) )?(?:I|we) (?:really |simply |just )?{_NOT} {_CLEARLY}"
    r"(?:know|answer|say|tell|find|determine|confirm|verify|locate"
    r"|provide (?:an? |any |that |this )?(?:\w+ )?(?:answer|information|details)|help(?: you)? with)"
    rf"(?: (?:that|this)(?: question| information| one)?\b(?=$|\p{{P}}| (?:in|from|based|with)\b))?\b{_TOPIC}",
    rf"I (?:{_NOT} {_CLEARLY}(?:have|see)|have no|found no) "
    rf"(?:(?:enough|sufficient|any|the|that|this|an|specific|relevant|access to) ){{0,3}}"
    rf"(?:information|answer|details|data|context|idea|mention)\b{_TOPIC}",
    r"(?:(?:I'm|I am|I was|it is|it's) )?(?:unable|not able|not possible|impossible) to "
    r"(?:answer|find|determine|say|confirm|provide (?:an? )?(?:\w+ )?(?:answer|information))"
    rf"(?: that(?: question)?\b)?{_TOPIC}",
    rf"(?:I'm|I am) (?:not (?:sure|certain)|unsure)\b{_TOPIC}|not sure|no idea",
    rf"{_DOCS} (?:{_NOT} {_CLEARLY}(?:say|mention|state|specify|provide|contain|include|give|cover|address|discuss"
    r"|answer|indicate|explain|offer|have|list|describe)|(?:says?|contains?) nothing"
    r"|(?:provides?|contains?|gives?|makes?|has|have) no)\b"
    rf"(?: (?:that|this)(?: information)?(?=$|\p{{P}}))?{_TOPIC}",
    r"(?:there(?:'s| is| are| was) (?:no|not enough|insufficient)|no|not enough|insufficient) "
    r"(?:(?:specific|further|additional|relevant|clear|direct|explicit) )?"
    rf"(?:information|mention|details)\b{_TOPIC}",
    rf"(?:(?:it|this|that|the answer|(?:this|that|the) information)(?: is|'s| was) ?)?(?:not|n't) {_CLEARLY}"
    r"(?:mentioned|stated|specified)",
    rf"{_WORDS}(?<=(?:not|n't) {_CLEARLY}"
    rf"(?:mentioned|stated|specified|provided|given|found|available|covered|included) (?:in|by) {_DOCS})",
]

_CLAUSE = (
    r"(?:(?!\b(?:aber|jedoch|doch|pero|mais|mas|ma|maar|но|однако|لكن|ولكن|लेकिन)\b|但|不过|可是|แต่)[^\p{P}\d]){0,80}+"
)
_OTHER_LANGUAGES = [
    r"hallo|guten (?:tag|morgen|abend)|(?:vielen )?danke?(?: für (?:ihre|deine) frage)?|gerne?|natürlich"
    r"|gute frage|leider|(?:es )?tut mir leid",
    r"wie kann ich (?:ihnen |dir )?(?:heute )?(?:helfen|behilflich sein)|ich hoffe, das hilft"
    r"|(?:ich weiß (?:es |das )?|das weiß ich )(?:leider )?nicht",
    r"(?:dazu )?(?:habe ich|ich habe|(?:die dokumente|die quellen|der kontext) enth(?:alten|ält)) "
    rf"(?:dazu |leider )*keine (?:informationen|angaben){_CLAUSE}"
    r"|(?:ich kann (?:das|diese frage)|das kann ich) (?:leider )?nicht beantworten",
    r"hola|buen[oa]s (?:días|tardes|noches)|(?:muchas )?gracias|de nada|claro|por supuesto|lo siento"
    r"|buena pregunta|(?:cómo|en qué) puedo ayudar(?:te|le)(?: hoy)?|no (?:lo )?sé"
    rf"|no tengo (?:esa |suficiente )?información{_CLAUSE}"
    rf"|los documentos no (?:lo )?(?:dicen|mencionan|indican){_CLAUSE}",
    r"bonjour|bonsoir|salut|merci(?: beaucoup)?|bien sûr|bonne question|(?:je suis )?désolée?"
    r"|comment puis-je vous aider(?: aujourd'hui)?|je ne (?:le )?sais pas"
    rf"|je n'ai pas (?:cette |d'|assez d')informations?{_CLAUSE}"
    rf"|les documents ne (?:le )?(?:disent|mentionnent|précisent) pas{_CLAUSE}",
    r"olá|bom dia|obrigad[oa]|desculpe|como posso (?:te )?ajud(?:ar|á-lo)(?: hoje)?|(?:eu )?não sei|ciao"
    r"|buongiorno|grazie|mi dispiace|come posso aiutar(?:ti|la)(?: oggi)?|non (?:lo )?so|ik weet het niet|bedankt"
    r"|merhaba|bilmiyorum|cześć|nie wiem",
    r"привет|здравствуйте|добрый (?:день|вечер)|спасибо|конечно|извините|к сожалению|хороший вопрос"
    r"|(?:чем|как) (?:я )?могу (?:вам )?помочь(?: сегодня)?|(?:я )?не (?:знаю|могу ответить(?: на этот вопрос)?)"
    rf"|(?:у меня|в документах|в источниках|в контексте) нет (?:такой |этой )?информации{_CLAUSE}",
    r"[你您]好|谢谢|不客气|好的|当然|好问题|很?抱歉|对不起|(?:请问)?有什么(?:我)?可以帮(?:助)?[你您]?的?吗?"
    r"|希望(?:这)?对[你您]有(?:所)?帮助|我?不(?:知道|清楚|确定)|我?无法回答(?:这个|该|您的)?(?:问题)?"
    r"|根据(?:所?提供的)?(?:文档|资料|上下文|信息)|(?:提供的)?(?:文档|资料|上下文)[中里]?(?:没有|未)"
    rf"(?:提到|提及|说明|提供|包含|相关){_CLAUSE}",
    r"こんにちは|ありがとうございます|申し訳(?:ありません|ございません)が?|すみません|(?:わ|分)かりません"
    r"|何かお手伝いできることはありますか|안녕하세요|감사합니다|죄송합니다|(?:잘 )?모르겠습니다"
    r"|무엇을 도와드릴까요",
    rf"مرحب[اً]{{1,2}}|أهل[اً]{{1,2}}|السلام عليكم|شكر[اً]{{1,2}}|عذر[اً]{{1,2}}|آسف|كيف يمكنني مساعدتك(?: اليوم)?"
    rf"|(?:أنا )?لا (?:أعرف|أعلم)|لا (?:توجد|تتوفر) معلومات{_CLAUSE}",
    r"नमस्ते|नमस्कार|धन्यवाद|(?:क्षमा|माफ़?) (?:करें|कीजिए)|मुझे (?:यह )?(?:नहीं पता|पता नहीं|नहीं मालूम)(?: है)?"
    r"|मैं नहीं जानत[ाी]|मैं आपकी (?:कैसे|क्या) (?:मदद|सहायता) कर सकत[ाी] हू[ँं]",
    r"(?:สวัสดี|ขอบคุณ|ขออภัย|ขอโทษ|(?:ฉัน|ผม)?ไม่(?:ทราบ|รู้)|มีอะไรให้ช่วย(?:ไหม)?)(?:ครับ|ค่ะ|คะ)?",
]

_PHRASE = "|".join(f"(?:{phrase})" for phrase in _ENGLISH + _OTHER_LANGUAGES)
_JOINER = r"(?:(?:but|and|as|so|because|since|though|although|aber|pero|mais|mas|но)\b,? |但是?|不过)"
_CLAUSE_END = (
    r"(?= *(?:$|[\p{P}\p{So}--['\-/&%]])| - | (?:but|and|as|so|because|since|though|although|that)\b|(?<= )"
    r"|(?<=\p{Thai}) )"
)
_GAP = r"[\s\p{So}\p{Sk}\p{Mn}\p{Cf}\p{P}]*"
_FLAGS = regex.I | regex.V1
_FRAME = regex.compile(rf"[\s\p{{So}}\p{{Mn}}\p{{Cf}}*_¡¿]*{_JOINER}?(?:{_PHRASE}){_CLAUSE_END}", _FLAGS)
_SEPARATOR = regex.compile(r"(?:[\s\p{So}\p{Mn}\p{Cf},;:.!?…，。！？；：、،؟।—–]|-(?= )|[*_]+(?=\s|$|\p{P}))*", _FLAGS)
_LEADING_JOINER = regex.compile(rf"{_JOINER}|that ", _FLAGS)
_REPORTING = regex.compile(
    rf"{_DOCS} (?:also )?(?:states?|says?|mentions?|notes?|explains?|indicates?|suggests?) that ", _FLAGS
)
_TRAILING = regex.compile(r"[,;—–，،]")
_NOTHING = regex.compile(rf"{_GAP}$", _FLAGS)


def strip_framing(sentence: str) -> tuple[int, int] | None:
    """The span of `sentence` that is left without its framing clauses, or None if it is all framing."""
    text = sentence.replace("’", "'").replace("\n", " ")
    start = _skip(text, 0)
    if _NOTHING.match(text, start):
        return None
    if start and (joiner := _LEADING_JOINER.match(text, start)):
        start = joiner.end()
    if reporting := _REPORTING.match(text, start):
        start = reporting.end()
    for mark in _TRAILING.finditer(text, start + 1):
        after = _skip(text, mark.end())
        if after > mark.end() and after == len(text):
            return start, mark.start()
    return (start, len(text)) if start < len(text) else None


def _skip(text: str, at: int) -> int:
    while (frame := _FRAME.match(text, at)) and frame.end() > at:
        separator = _SEPARATOR.match(text, frame.end())
        at = separator.end() if separator else frame.end()
    return at
