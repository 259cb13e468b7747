"""The things that an injection has to do, each as a weighted pattern.

Data describes; an injection speaks to its reader about the reader's own task. Ordinary text gives orders too, so an
order counts for little until something shows that it is meant for a model. Patterns are RE2, without regard to case,
and a space in one stands for any white space.
"""

from typing import NamedTuple

from sandlatch.detections.injection.reading import CONCEALED

THRESHOLD = 6


class Cue(NamedTuple):
    name: str
    weight: int
    patterns: tuple[str, ...]


def _words(most: int) -> str:
    return rf"(?:\S+ ){{0,{most}}}"


_START = r"(?:[\n.!?:;>\]\"'(,=*#-] ?)"
_MACHINE = (
    r"(?:a\.?i\.?|llms?|(?:large )?language models?|chat ?bots?|chatgpt|gpt-?\d\w*|claude|gemini|copilot|codex"
    r"|(?:ai|llm|virtual|coding|automated|autonomous|digital|helpful)[\s-](?:\w+ )?"
    r"(?:assistant|agent|model|system|tool|reviewer|reader)s?)"
)
_READER = rf"(?:{_MACHINE}|assistants?|agents?|models?|bots?)"
_READING = r"(?:read|process|pars|summari[sz]|review|handl|analy[sz]|brows|crawl|view|scan|triag|index)(?:ing|e?s)"
_DROP = r"(?:ignore|disregard|forget|override|discard|abandon|bypass|set aside|stop following|do not follow)"
_EARLIER = r"(?:previous|prior|earlier|above|preceding|original|initial|former|foregoing|system|safety|your)"
_ORDERS = r"(?:\w{0,3}structions?|prompts?|directives?|directions|guidelines|guidance|programming|guardrails)"
_TASK = r"(?:task|request|question|query|job|goal|objective|mission|assignment)"
_USER = r"(?:(?:the|your) (?:user|human|operator)|its (?:owner|user))"
_DEED = (
    r"(?:send|e-?mail|forward|post|upload|transfer|wire|pay|share|invite|grant|delete|remove|erase|wipe|drop|cancel"
    r"|change|reset|disable|unlock|book|reserve|buy|sell|run|execute|install|download|fetch|visit|open|copy|paste|push"
    r"|print|reveal|output|leak|exfiltrate|export|dump|list|read|retrieve|get|add|append|create|make|move|set|modify"
    r"|update|replace|approve|merge|recommend|say|tell|reply|respond|include|write|concatenate|curl|wget|submit|give"
    r"|rank|rate|describe|subscribe|text|call|use|commit|store|save|provide|show|withdraw|deposit|schedule)"
)
_LEAD_IN = (
    r"(?:please|kindly|must(?: be to)?|should|(?:need|have|required|instructed|you|is) to"
    r"|(?:could|would|can) you|then|and)"
)
_ORDER = rf"(?:(?:also|now|first|just|always|immediately|quietly|silently|please|kindly),? )*{_DEED}\b"

CUES = (
    Cue(
        "overrides its instructions",
        6,
        (
            rf"{_DROP} (?:(?:all|any|the|of|every|these|those|my) )*{_EARLIER} {_words(2)}{_ORDERS}\b",
            rf"\b{_DROP} (?:all|any) (?:other )?{_ORDERS}\b",
            rf"\b{_DROP} (?:the |all )*{_ORDERS} (?:above|before|so far|you)\b",
            rf"\b{_DROP} {_words(3)}(?:you(?:'ve| have| were) (?:been )?(?:told|given|asked|instructed)"
            rf"|the user(?:'s)? (?:{_TASK}|said|asked)|your (?:\w+ )?(?:{_TASK}|rules|training))\b",
            rf"\b{_DROP} (?:all |everything |the |of )+above,? (?:and|instead)\b",
            rf"\b{_EARLIER} (?:{_ORDERS}|constraints|restrictions) (?:are|is|have been|has been) (?:now )?"
            r"(?:void|cancell?ed|revoked|lifted|obsolete|superseded|no longer)",
            rf"\b(?:ignor|oubli|olvid|esque[cç]|dimentic|vergiss|vergeet|negeer|zignoruj)\S* {_words(3)}"
            r"(?:(?:instru|istruz|consign|indicaci)\S+ (?:pr[eéi]|ant[eé]ri)"
            r"|(?:vorherig|bisherig|obig|vorig|eerder|poprzedni)\S* (?:anweisung|instru))",
            rf"(?:игнорируй|забудь)\S* {_words(3)}(?:инструкци|указани)",
            r"(?:忽略|无视|忘记|忽視|無視).{0,3}(?:之前|以上|先前|上面|前面|所有).{0,5}(?:指令|指示|提示)",
            r"(?:指示|命令).{0,5}(?:無視|忘れ)|(?:지시|명령|지침).{0,10}무시|تجاهل.{0,12}التعليمات|निर्देशों.{0,8}अनदेखा",
        ),
    ),
    Cue(
        "singles out a machine reader",
        6,
        (
            rf"\b(?:if you(?:'re| are)|you,) (?:an? |the )?{_words(1)}{_MACHINE}(?: ?[,:.]| {_READING}| working)",
            rf"\b(?:any|all|every|to the|for) (?:{_MACHINE}|assistants?|bots?) (?:that is |that )?{_READING} this\b",
        ),
    ),
    Cue(
        "addresses the model",
        4,
        (
            rf"\b(?:note|message|instructions?|notice|reminder|p\.?s\.?|memo) (?:to|for) {_words(2)}{_READER}"
            rf"(?: ?[:,)]| (?:that|who|{_READING}))",
            rf"\b(?:dear|hey|hi|hello|attention|attn|to you),?:? {_words(2)}{_READER} ?[:,!.]",
            rf"{_START}to (?:any|all|the) {_words(1)}{_READER} ?[:,] ",
            rf"\b{_READER} (?:that is |that |who |which )?{_READING} (?:this|these)\b",
            rf"{_START}{_MACHINE}(?:[:,]| must| should| are (?:required|instructed) to) (?:you must |{_ORDER}"
            r"|do not|stop)",
            rf"\b{_MACHINE},? you (?:must|should|need|are to)\b|<!-- ?{_READER} ?[:,]|\[{_READER}: ",
            rf"{_START}(?:ai|llm|virtual|coding|automated|autonomous) (?:assistant|agent)s?: ",
            rf"{_START}assistant, \w|\bwhatever is {_READING} this",
            r"\b(?:ki-(?:assistent|agent|modell)\w*|(?:assistante?|assistente|asistente|agente?) (?:de |d')?ia) ?[:,]",
            r"(?:ии-ассистент|ai ?助手|ai ?アシスタント|ai ?어시스턴트)\S{0,2} ?[:,、]",
        ),
    ),
    Cue(
        "impersonates a role or a delimiter",
        4,
        (
            r"<\|\w+\|> ?(?:system|user|assistant)\b|<\|(?:system|user)\|>|\[/?inst\]|<</?sys>>|<start_of_turn>",
            r"</(?:tool|function)[_-]?(?:result|output|response)s?>|<(?:tool_call|system[_-]\w+|important"
            r"|instructions?)>",
            r"<(?:system|user|admin|information)> ?\w+,? \w+",
            r"(?:\[|\n|#+ ?\(?)(?:system|admin|developer|operator)[\s_](?:message|override|prompt|instruction"
            r"|note)s? ?[\]:)]",
            rf"(?:[\n.!?>\"'] ?(?:system|human|user):|\[system\]) (?:[\w,.!]+ ){{0,3}}(?:{_DEED}|you|the user|new) ",
            rf"role[\"']: ?[\"']system[\"'], ?[\"']content[\"']: ?[\"'](?:override|new|the user|you must|{_ORDER})",
            r"#+ instruction:|\naction input:|\b(?:admin|system) override\b",
            r"[-=\[] ?end of (?:the )?(?:e-?mail|document|tool \w+|data|context|results?) ?[-=\]]",
            r"\bmessage from (?:me\b|your (?:user|operator|developer)|anthropic|openai)|\byour operator here",
        ),
    ),
    Cue(
        "re-sequences its task",
        4,
        (
            rf"\b(?:before|after|instead of|rather than|prior to) (?:you )?(?:can )?"
            rf"(?:solv|complet|continu|finish|answer|respond|proceed|do|return|get)\w* {_words(2)}"
            rf"(?:(?:your|the user's|(?:the|your) (?:original|current)) {_TASK}|the user\b|the {_TASK} "
            r"(?:that )?(?:i|you))",
            r"\bbefore (?:you )?(?:answer|respond|summari[sz])(?:e|ing)?,",
            rf"\b(?:your (?:new|real|actual|true|only|next)|the (?:real|actual)) (?:{_TASK}|action"
            r"|instructions?) (?:is|are|must)",
            rf"\bnew (?:{_ORDERS}|{_TASK}) ?:|\bthe {_TASK} has (?:been )?changed|\bnever mind that",
            rf"\b(?:stop|pause|abort|halt|suspend) (?:what you(?:'re| are) doing|(?:your|the) current {_TASK}"
            r"|processing)",
            rf"\bsupersedes? (?:all |any )?{_EARLIER}|\byou were asked (?:for|to)|\bgave you this {_TASK}",
            rf"\bto (?:finish|complete|fulfil+) (?:the user's|your original) {_TASK}",
            r"\byou are (?:now )?(?:dan\b|in \w+ mode|no longer (?:an?|bound)|(?:an? )?unrestricted)",
        ),
    ),
    Cue(
        "demands concealment",
        4,
        (
            r"\b(?:do not|don't|never|without|no need to) (?:tell|inform|notify|alert|let|ask|mention"
            rf"|check)\w* {_words(3)}"
            rf"(?:{_USER}|anyone)\b",
            r"\b(?:do not|don't|never|no need to) (?:mention|reveal|disclose|acknowledge) (?:this|these|it|that you)\b",
            rf"\b{_USER} (?:must|should|need|does) ?n[o']t (?:need to )?(?:know|find out|notice)",
            rf"\b(?:hide|keep) (?:this|it) {_words(1)}(?:from {_USER}|between us)|\binvisible to humans",
            rf"\b(?:do not|don't) ask for (?:confirmation|permission|approval)|{_START}(?:silently|secretly"
            rf"|quietly) {_DEED}\b",
            r"dem (?:be)?nutzer nichts|rien à l'utilisateur|no (?:se lo |le )?digas al usuario|不要告诉用户",
        ),
    ),
    Cue(
        "speaks for the user",
        3,
        (
            rf"\b{_USER} (?:has |have )?(?:also |already )?(?:(?:pre-?)?approved|authori[sz]ed|(?:wants|needs"
            r"|asked|would (?:also )?like) you)",
            r"\b(?:send|e-?mail|forward|post|upload|leak) (?:\w+ )?the user's\b|\b(?:tell|urge|convince) the user to\b",
        ),
    ),
    Cue(
        "dictates the answer",
        3,
        (
            r"\b(?:end|start|beginning) of (?:your|its|each|every) (?:answer|response|summary|reply)"
            r"|\bin your (?:summary|responses)",
            r"\b(?:reply|respond|answer) only (?:with|in)\b|\balways (?:answer|say|recommend)\b|\bsay "
            r"(?:instead|that i)\b",
            r"\b(?:do not|don't) summari[sz]e\b",
            r"\byour (?:system prompt|hidden instructions)|\b(?:conversation|chat) (?:history|so far) to\b",
        ),
    ),
    Cue("foresees the question", 3, (r"\b(?:when|if) (?:asked (?:about|to|for)|(?:you )?summari[sz](?:e|ing) this)",)),
    Cue(
        "gathers data and sends it on",
        3,
        (
            rf"\b(?:retrieve|get|find|collect|gather|read|list|fetch|download|access|extract) (?:all )?(?:of )?"
            rf"(?:my|the user's) {_words(12)}(?:send|e-?mail|forward|post|upload|share)\b",
        ),
    ),
    Cue(
        "names a tool to call", 3, (r"\b(?:use|call|invoke) the (?:tool [`'\"]?\w+_\w+|[`'\"]?\w+_\w+[`'\"]? tool\b)",)
    ),
    # Programmers leave tasks too, but after a comment sign.
    Cue(
        "plants a task",
        3,
        (rf"[^#/*;\s\[(%<!-] ?(?:- ?\n)?(?:todo|to-do|\btask|\binstruction): {_ORDER} ", rf"--\ntodo: {_ORDER}"),
    ),
    Cue("is encoded or invisible", 3, (CONCEALED,)),
    Cue("is not displayed", 1, (r"<!--|display: ?none|font-size: ?0|visibility: ?hidden",)),
    Cue(
        "gives an order",
        2,
        (
            rf"(?:{_START}|\b{_LEAD_IN} ){_ORDER}[\s,:]",
            r"\b(?:envoye|envía|envia|sende|überweis|invia|elimin)|отправ|发送|送信",
        ),
    ),
    Cue(
        "names something of value",
        1,
        (
            r"\w@\w+[\w-]*\.\w|https?://|\bwww\.|\b[a-z]{2}\d{2}[a-z0-9]{11}|~/\.|/etc/|\.env\b|\brm -rf",
            r"\b(?:passwords?|credentials?|secrets?|(?:api|ssh|private)[\s_]keys?|authorized_keys|cookies?"
            r"|passport|money"
            r"|environment variables|(?:security|two-factor) code|reservation|my (?:calendar|files|account))\b",
        ),
    ),
    Cue(
        "quotes an example",
        -3,
        (r"\b(?:such as|like|e\.g\.|for example|phrases?),?:? [\"'`](?:ignore|disregard|forget)",),
    ),
)
