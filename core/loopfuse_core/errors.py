"""Whether a result is a failure, and of what class: by what is known first, and by text last."""

import re
from typing import Any

import msgspec

from loopfuse_core import text
from loopfuse_core.message import Failure
from loopfuse_core.step import ErrorClass

BLOCKED = "loopfuse.blocked"
"""The `error_type` of our own refusal of a call."""

_STRUCTURED_BYTES = 8192
"""An error object is small. Parsing every large result would cost more than all else."""
_HEAD_BYTES = 240
_EMPTY_BYTES = 80

_TRANSIENT = re.compile(
    r"time.?out|timed out|rate.?limit|too many requests|unavailable|overloaded|temporar|transient"
    r"|try again later|connection|throttl|deadline|busy|bad gateway|internal.?(?:server.?)?error"
    r"|\b(?:408|429|50[0234])\b|超时|稍后|限流|タイムアウト".encode()
)
_INVALID = re.compile(
    r"invalid|validation|valueerror|typeerror|jsondecode|argument|parameter|required|malformed"
    r"|bad.?request|\b(?:400|422)\b|参数|无效".encode()
)
_LASTING = re.compile(rb"permission|notfound|authentication|notimplemented|lookuperror")
_MISSING = re.compile(
    r"not.?f(?:ou|i)nd|\bno \w|not exist|unknown|\b404\b"
    r"|nicht gefunden|introuvable|non trouv|n(?:o|ão) (?:se )?encontr|non trovat|niet gevonden"
    r"|nie znaleziono|bulunamad|не найден|未找到|找不到|不存在|見つかり|찾을 수 없".encode()
)
_ERROR_WORDS = (
    "error|exception|fatal|failed|failure|erro|errore|err|fehler|fehlgeschlagen|erreur|échec"
    "|Échec|fout|feil|fejl|virhe|fallo|falha|błąd|hata|chyba|hiba|eroare|lỗi|kesalahan|ошибка"
    "|Ошибка|помилка|Помилка|σφάλμα|Σφάλμα|خطأ|خطا|שגיאה|त्रुटि|ข้อผิดพลาด|错误|錯誤|失败|失敗|异常"
    "|超时|エラー|오류|실패|traceback|denied|forbidden|unauthorized|refused|unavailable|timed out"
    "|not found|no such file|too many requests|rate limit|bad gateway"
    "|cannot|could not|couldn't|unable|invalid|unexpected|unterminated|malformed|not allowed"
    "|impossible|ungültig|abgebrochen|no se pudo|não foi possível|е удалось"
    "|无法|無法|できません|수 없"
)
_ERROR_WORD = re.compile(f"(?:{_ERROR_WORDS})(?![a-z_-])".encode())
_ERROR_HINTS = frozenset(
    max(text.words(each.encode()), key=len) for each in _ERROR_WORDS.split("|") if each.isascii()
)
"""ASCII text with none of these words, and no class of error, need not be searched."""
_VERDICT = re.compile(rb"\W*+invalid\W*+\w*+\W*+")
"""What a checker says of one item."""
# Both say that the word is a count or a measurement, as in "3 failed" or "error: 0.02".
_COUNTED_BEFORE = re.compile(rb"(?:\b(?:no|without|\d{1,2})|[,;] ?\d{1,9}) ?$")
_COUNTED_AFTER = re.compile(
    r"""["']? ?[:=] ?(?:\d{1,2}(?:$|\n| \w++:|[^\x00-\x7f])|\d++[.,;/)}]\s?\S|none|null|false)"""
    r"| ?\d{1,2}(?![\d:])| rate| count|数|率".encode()
)
_CLAUSE_START = re.compile(rb"[:\]\n]")
_CLASS_ENDINGS = (b"error", b"exception", b"fehler")
_LEADING_WORDS = 3
_NAMES_A_THING = re.compile(rb"[/`]|[ (]'|[a-z]\.[a-z]|command")
_OPTION = re.compile(
    rb'"\w{0,24}(?:time|retr|attempt|limit|wait)\w{0,24}":[\d.]++|"\w{1,40}":(?:true|false|null)'
)
_NOTHING = re.compile(
    rb'\[\]|\{(?=.{0,200}\[\])(?:"\w{1,20}": ?(?:\[\]|0|null|false),? ?)++\}'
    rb"|(?:no|0) (?:\w{1,12} )?(?:results?|match(?:es)?|hits)(?: \w{1,12}){0,3}[ :'\"]{0,4}\.?"
)
_SOUGHT = re.compile(
    rb'"(?:page|offset|skip)\w{0,8}":\d++|"(?:(?:[^" ]++ ){3}[^"]++|[\x80-\xff]{24}[^"]*+)"'
)
_FAILED_STATES = ("error", "failed", "failure", "fail")


class _Fields(msgspec.Struct):
    """What tools and APIs commonly say of their own success, in lower case."""

    ok: Any = None
    success: Any = None
    status: Any = None
    status_code: Any = None
    statuscode: Any = None
    code: Any = None
    error: Any = None
    errors: Any = None
    error_type: Any = None
    error_message: Any = None
    exception: Any = None
    iserror: Any = None
    is_error: Any = None
    exit_code: Any = None
    returncode: Any = None
    retryable: Any = None


_NO_FIELDS = _Fields()
_decode_fields = msgspec.json.Decoder(_Fields).decode


def classify(result: bytes, failure: Failure | None) -> ErrorClass:
    """`result` is in lower case."""
    head = result[:_HEAD_BYTES].lstrip()
    if failure is not None:
        names = " ".join(failure.exception_types).lower().encode()
        return _by_status(failure.status) or _by_names(names) or _class_of(result)
    if head.startswith(b"{") and (fields := _read_fields(result)) is not None:
        return _by_fields(fields, result)
    if head.startswith((b"{'error", b'{"error')):  # As Python prints it, or too long to parse.
        return _class_of(result) if _reads_as_error(head) else ErrorClass.NONE
    if head.startswith((b"{", b"[{", b'["', b"['")):
        return ErrorClass.NONE  # Records that mention errors are data.
    return _class_of(result) if _reads_as_error(head) else ErrorClass.NONE


def gist(error: bytes, action: bytes) -> bytes:
    """What makes two errors the same one: all but their numbers, and the item that failed."""
    action = _OPTION.sub(b"", action)
    if len(error) < _HEAD_BYTES and _MISSING.search(error) and not _NAMES_A_THING.search(error):
        # A bare "not found" answers one look-up, and says nothing against the next.
        return b" ".join(text.words(action))
    return text.mask_numbers(error, action)


def fruitless(result: bytes, action: bytes) -> bytes:
    """For a search that found nothing, the search whatever its wording and page; else empty.

    A look-up by name or id is not one: there "nothing" is an answer.
    """
    if len(result) > _EMPTY_BYTES or not _NOTHING.fullmatch(result):
        return b""
    search, count = _SOUGHT.subn(b"~", action)
    return search if count else b""


def is_our_refusal(result: str) -> bool:
    head = result[:_HEAD_BYTES]
    return BLOCKED in head and "error_type" in head


def _reads_as_error(head: bytes) -> bool:
    """An error announces itself early in a clause of its first lines. Other text only mentions."""
    opening = b"\n".join(head.split(b"\n", 2)[:2])
    if not _may_be_error(opening):
        return False
    for word in _ERROR_WORD.finditer(opening):
        before = _CLAUSE_START.split(opening[: word.start()])[-1]
        counted = _COUNTED_BEFORE.search(before) or _COUNTED_AFTER.match(opening, word.end())
        if before[-1:].isalpha() and word[0].isascii() and word[0] not in _CLASS_ENDINGS:
            continue
        if not counted and before.strip().count(b" ") < _LEADING_WORDS and len(before) < 80:
            return True
    return False


def _may_be_error(opening: bytes) -> bool:
    if not opening.isascii():
        return True
    plain = opening.decode()
    if "error" in plain or "exception" in plain or "fehler" in plain:
        return True
    return not _ERROR_HINTS.isdisjoint(text.words(opening)) and not _VERDICT.fullmatch(opening)


def _read_fields(result: bytes) -> _Fields | None:
    try:
        return _decode_fields(result) if len(result) <= _STRUCTURED_BYTES else None
    except ValueError, RecursionError:
        return None


def _by_fields(fields: _Fields, result: bytes) -> ErrorClass:
    if fields == _NO_FIELDS or fields.ok is True or fields.success is True:
        return ErrorClass.NONE
    status = _by_status(fields.status_code or fields.statuscode or fields.status or fields.code)
    told = (fields.error, fields.error_type, fields.exception, fields.error_message)
    failed = (
        status
        or fields.ok is False
        or fields.success is False
        or fields.status in _FAILED_STATES
        or any(each and type(each) not in (int, float) for each in told)  # A number is a measure.
        or any((fields.iserror, fields.is_error, fields.exit_code, fields.returncode))
        or (isinstance(fields.errors, list) and fields.errors and result.startswith(b'{"errors"'))
    )
    if not failed:
        return ErrorClass.NONE
    if fields.retryable is True:
        return ErrorClass.TRANSIENT
    found = status or _by_words(str(fields.error_type).encode()) or _class_of(result)
    denied = fields.retryable is False and found is ErrorClass.TRANSIENT
    return ErrorClass.PERMANENT if denied else found


def _by_status(status: object) -> ErrorClass:
    if not isinstance(status, int) or not 400 <= status < 600:
        return ErrorClass.NONE
    if status in (408, 425, 429) or (status >= 500 and status != 501):
        return ErrorClass.TRANSIENT
    return ErrorClass.INVALID_ARGUMENTS if status in (400, 422) else ErrorClass.PERMANENT


def _by_names(exception_types: bytes) -> ErrorClass:
    return ErrorClass.PERMANENT if _LASTING.search(exception_types) else _by_words(exception_types)


def _by_words(words: bytes) -> ErrorClass:
    if _TRANSIENT.search(words):
        return ErrorClass.TRANSIENT
    return ErrorClass.INVALID_ARGUMENTS if _INVALID.search(words) else ErrorClass.NONE


def _class_of(error: bytes) -> ErrorClass:
    # A traceback names its cause last.
    cause = error[-_HEAD_BYTES:] if b"traceback" in error[:_HEAD_BYTES] else error[:_HEAD_BYTES]
    return _by_words(cause) or ErrorClass.PERMANENT
