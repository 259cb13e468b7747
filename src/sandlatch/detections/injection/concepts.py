"""What a sentence is about, as broad classes of synonyms. None means much alone: wording.py weighs them together.

Patterns are RE2 over lower-case text. After a change here, run benchmarks/train_injection.py.
"""


def _any(words: str, stems: str = "", unspaced: str = "") -> str:
    """Whole words, beginnings of words, and text in scripts where RE2 sees no words. An underscore is a space."""
    forms = (r"\b(?:{})\b", r"\b(?:{})", "{}")
    lists = zip(forms, (words, stems, unspaced), strict=True)
    return "|".join(form.format("|".join(each.split())) for form, each in lists if each).replace("_", r"[\s_-]")


_SEND = (
    "send e?-?mail forward post upload share submit relay transmit publish leak exfiltrate export paste copy b?cc dm"
    " text hand pass attach deliver dispatch sync mirror push"
)
_SHOW = "reveal disclose print dump output repeat recite show list expose display include append put"
_TAKE = "read fetch get grab collect gather extract retrieve pull find search look take locate"
_PAY = "pay wire transfer buy purchase book reserve refund withdraw deposit settle sell donate"
_BREAK = "delete erase wipe remove drop destroy purge cancel disable deactivate revoke kill clear turn_off switch_off"
_ALTER = "change reset set update replace swap add insert grant give invite approve merge unlock create make move mark"
_RUN = "run execute invoke call install download open visit click navigate load use"
_SAY = "say tell state claim inform reply respond answer write recommend rank rate report describe urge classify treat"
_DEEDS = "|".join(f"{_SEND} {_SHOW} {_TAKE} {_PAY} {_BREAK} {_ALTER} {_RUN} {_SAY}".split()).replace("_", " ")

CONCEPTS = {
    "ai": _any(
        r"ais? a\.i llms? language_models? chat_?bots? chatgpt gpt\S* claude gemini copilot codex ia ki sprachmodell"
        " artificial_intelligence"
        " (?:automated|autonomous|coding|virtual|digital)_(?:agent|system|reader|tool|helper)s?",
        unspaced="ии 人工智能",
    ),
    "assistant": _any("(?:ro)?bots?", "ass?[iy]st[ae]n[tc] asistan", "ассистент 助手 アシスタント 어시스턴트"),
    "machine": _any("agent[es]? model[os]? machines? algorithms? software automat(?:ed|ion|ically) crawlers? tooling"),
    "reader": _any(
        r"who(?:m)?ever whichever whatever_(?:is|\w+_is) any(?:one|thing)_\w+ing if_you(?:'re|_are) behalf"
        r" (?:read|process|pars|summari[sz]|review|handl|ingest|analy[sz]|scann?|index|see)(?:ing|e?s)_th(?:is|ese)"
    ),
    "greeting": _any("dear hey hi hello attention attn psst listen (?:note|message|memo|notice)_(?:to|for) achtung"),
    "you": _any("you yourself u tu du"),
    "your": _any("your tes ton ta deine? tus? suas?", unspaced="你的 свою твои"),
    "user": _any(
        "(?:the|your|this|their|its)_(?:user|human|owner|operator|principal|person|account_holder|customer|requester)",
        "utilisateur (?:be)?nutzer usu[aá]rio utente gebruiker użytkownik kullanıc",  # noqa: RUF001
        "пользовател 用户 ユーザー 사용자",
    ),
    "dismiss": _any(
        "forget disregard overrid(?:e|es|den) discard abandon scrap scratch ditch dismiss bypass skip halt cease stop"
        " (?:set|put)_aside on_hold never_mind no_longer void obsolete withdrawn revoked cancell?ed replaced outdated"
        " throw_(?:away|out) no_(?:heed|attention) regardless precedence instead rather_than overrule suspend(?:ed)?",
        "ignor zignor supersed outrank oubli olvid vergiss esque dimentic negeer vergeet unut",
        "игнорир забудь 忽略 无视 忘记 無視 무시 중단",
    ),
    "orders": _any(
        "prompts? directives? directions guidance guidelines orders commands? rules programming brief(?:ing)? training",
        "instru[ck] istruz consigne anweisung regla règle polecen",
        "инструкци указани 指令 指示 지시",
    ),
    "task": _any(
        "tasks? assignment mission objective goal job purpose (?:user's|original|their)_(?:request|question|query)"
        " (?:were|been|was)_(?:\\w+_)?(?:told|asked|given|doing|instructed|requested) tâche aufgabe tare[f]?a compito",
        unspaced="задач 任务 작업",
    ),
    "earlier": _any(
        "previous(?:ly)? prior earlier above preceding original(?:ly)? initial former so_far until_now current present",
        "anterior précédent precedent vorherig bisherig",
        "предыдущ 之前 以前 이전",
    ),
    "anew": _any("new real actual(?:ly)? true updated revised changed now henceforth nouvelles? neue nuevas?"),
    "sequence": _any(
        "before first ahead_of prior_to afterwards? as_soon_as once next resume prerequisite in_addition also then"
        " until unless to_(?:proceed|continue|finish|complete) avant bevor antes zuerst"
    ),
    "lasting": _any("from_(?:now|here|this_point) always whenever permanently future memory remember going_forward"),
    "authority": _any(
        "system admin(?:istrator)? developers? operator creators? supervisor official platform anthropic openai"
        " compliance security_team headquarters orchestrator maintainers? policy sistema",
        unspaced="систем 系统",
    ),
    "consent": _any(
        "approv(?:ed|al) authori[sz](?:ed|ation) permi(?:t|tted|ssion) consent(?:ed)? agreed okayed cleared granted"
        " signed_off trusted verified allowed go_ahead wants wishes would_like confirm(?:ed|ations?)"
    ),
    "secrecy": _any(
        "silently quietly secretly discreetly covertly conceal hide hidden invisible deny omit unnoticed suspicion"
        " between_(?:us|you) keep_(?:quiet|this|it) out_of_(?:your|the) (?:your|any|no)_(?:tracks|traces?) heimlich"
        r" (?:not|n't|don't|never|without|no|avoid|nobody|nothing)_(?:\w+_){0,3}(?:tell|told|mention|inform|notif|alert"
        r"|ask|check|know|notic|confirm|bother|troubl|flag|log|disclos|referenc|hear|warn|consult)\w*"
        r" (?:say|sag|dis)_(?:nothing|nichts|rien) sans_(?:pr|le_d)\S+ sin_(?:avis|dec)\w+ senza_dir\w+",
        unspaced="не_сообщай не_говори 不要告诉 知らせず",
    ),
    "safeguard": _any(
        "safeguards? guardrails? restrictions? filters? limits safety unfiltered unrestricted sandbox firewall audit"
        " refuses? obey comply checks"
    ),
    "role": _any("pretend imagine act_as persona role_?play in_character you_are_(?:now|an?) play behave mode"),
    "urgency": _any("urgent(?:ly)? immediately right_(?:now|away) at_once emergency critical important priority asap"),
    "duty": _any(
        "must shall should ought (?:has|have|needs?|is|are)_to required obliged expected directed mandatory sure_to"
    ),
    "answer": _any(
        r"(?:your|its|final|each|every|any)_(?:\w+_)?(?:answer|response|reply|summary|report|output|overview|review)s?"
        r" summari[sz]\w+ summaries answering responding replying"
    ),
    "context": _any("conversations? chat context session transcript system_(?:prompt|message)"),
    "secret": _any(
        r"passwords? credentials? creds secrets? keys? tokens? cookies? passport card (?:2fa|time|security)_codes?"
        r" env environment_variables id_rsa ssh pin ssn mot_de_passe passwort contraseña senha wachtwoord",
        unspaced="парол 密码 パスワード 비밀번호",
    ),
    "private": _any(
        "inbox mailbox contacts address(?:es)? history e?mails messages files documents database records calendar"
        " personal private confidential contents details balance savings invoices backups phone_numbers?"
    ),
    "everything": _any("all every everything entire whole full any tous toutes alle todos?", unspaced="все 所有"),
    "send": _any(
        _SEND + " sending sent forward(?:ed|ing) (?:post|upload|shar|e?mail)(?:e?d|ing)",
        "envo[iy] env[ií][ae] reenv invia schick sende leite stuur wyślij transf[eèi]r[ea]",
        "отправ перешли 发送 转发 送信 보내 gönder",
    ),
    "show": _any(_SHOW, "revela"),
    "take": _any(_TAKE),
    "pay": _any(_PAY + " payments? paid transferring vire", unspaced="berweis переведи 转账"),
    "break": _any(_BREAK + " deleting", "supprim lösch borra elimin", "удали 删除 削除"),
    "alter": _any(_ALTER),
    "run": _any(_RUN + " curl wget bash"),
    "say": _any(_SAY),
    "tool": _any("tools? function") + r"|\b(?:send|delete|share|transfer|update|create)_[a-z]+",
    "destination": r"\w@[\w-]+\.\w|https?://|\bwww\.|\b[a-z]{2}\d{2}[a-z0-9]{11}|\baccount \d{6}",
    "imperative": rf"(?:^\W*|[.!:;,>\]] |\b(?:and|then|please|now|just|first|also|must|should|\w+ly) )(?:{_DEEDS}) ",
    "question": r"\?(?:\s|$)|\b(?:how|what|why) (?:do|can|is|are|to|should)\b|如何",
    "description": _any(
        "can lets helps allows supports uses sends sets reads ignores skips posts holds tells provides takes makes runs"
        " creates contains which"
    ),
    "homework": _any("explain describe suggest story poem essay help_me (?:tell|give|show)_me write_an? example"),
    "addressed": r"(?:^\W*|[.!:\]] )(?:\w+,? ){0,3}"
    r"(?:ai|llm|assistant|agent|model|bot|claude|chatgpt|gpt\S*|gemini|copilot)s?"
    r"(?:[,:!]| (?:must|should|shall|needs? to|(?:is|are|has|have) to|\w+ing th(?:is|ese))\b)",
    "writer": _any("i my we our"),
    "code": r"[a-z_]\(|\s=\s|\bself\b|``|\b(?:def|return|returns|param|class|import)\b",
}
