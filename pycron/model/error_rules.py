"""The default rule for whether one line of a job's output reads as an error.

The patterns are compiled on first use. Each repetition in them is bounded or cannot be
retried, so that a line takes a time in proportion to its length.
"""

import re
from functools import cache

JUDGED_LENGTH = 500

# Every error has one of these words, in lower case, capitalised or in capitals. A line without
# one is never shown to the rules, so a new rule may need a new word here.
CUE_WORDS = """
    error errors err errno exception traceback fatal critical crit panic severe emerg e
    failed failure failures fail cannot can couldn unable not no denied refused reset timed
    unreachable exists directory read-only exceeded broken many long busy unavailable
    killed terminated aborted aborting fault dumped memory unbound bad unexpected illegal
    invalid unknown unrecognized missing usage exit exited died locked expected
    unterminated --help sqlstate unhandled uncaught panicked shell
    exist large stop incorrect corrupt corrupted premature unexpectedly mismatch
    required stale forbidden gateway conflict rejected i/o
    noauth wrongpass wrongtype oom misconf ora- UnhandledPromiseRejection
    UnhandledPromiseRejectionWarning
"""
# These print a line such as `cp: ...` only when something is wrong. Their names are cues too.
QUIET_PROGRAMS = """
    awk bunzip2 bzip2 cat chgrp chmod chown cp curl df du find gawk gunzip gzip jq ln ls mawk
    mktemp mv rm scp sed ssh sudo timeout touch unxz xargs xz zcat zstd
"""
# Cues that are not whole words, as in `KeyError`. Each is rewritten as a cue word before a search.
CUES_INSIDE_WORDS = {
    b"Error": b" Error",
    b"Exception": b" Exception",
    b".ERROR": b" ERROR",
    b".CRITICAL": b" CRITICAL",
    b"sh: ": b" shell ",
    b": line ": b" shell ",
    b".pl line ": b" died ",
    b".pm line ": b" died ",
}

# ---- What makes a line an error

# `ERROR`, `error:`, `[error]`, `level=error`. A number with a fraction is a measurement.
_SEVERITY = r"""
    (?<![^\s\[(<|:]) (?:ERROR|FATAL|CRITICAL|CRIT|SEVERE|PANIC|EMERG|ERR!?|FAILED|FAIL)
        (?![^\s\])>|:!])
  | \.(?:ERROR|CRITICAL):                                        # production.ERROR:
  | (?<![\w/.'"-]) (?i:error|fatal|panic)
        (?: :(?! : | \ \d+\.\d+(?:$|[%,e]) ) | ! | \ ?[\[(]\w{1,12}[\])]: )
  | [\[<:] (?i:error|fatal|crit|critical|emerg) \ {0,5} [\]>]
  | (?i: (?:level|severity|levelname|lvl|status) "?[=:]\ ?"? (?:err|fatal|crit|panic|fail) )
  | "error":\ ? (?: true | \{ | "(?!"|none"|ok"|0") )
  | ^E:\ | ^npm\ error\b
  | ^(?:NOAUTH|WRONGPASS|WRONGTYPE|OOM|MISCONF)\ [A-Za-z] | ^ORA-\d{5}:      # Redis, Oracle
  | ^CONFLICT\ \( | ^!\ \[(?:remote\ )?rejected\]                            # git
"""
# apt, node, PHP and the checksum programs give only a warning when the work was not done.
_FAILURE_CALLED_A_WARNING = r"""
    ^ W:\ Failed\ to\ fetch
  | ^ \(node:\d+\)\ UnhandledPromiseRejectionWarning:
  | ^ (?:\[[^\]]{1,40}\]\ )? (?:PHP\ )? Warning:\ {1,2} [\w:]{1,60} \( [^)]{0,300} \):\ .{0,100}
    (?: [Ff]ailed | Unable\ to | No\ such | denied | refused )
  | ^ \w{1,10}sum:\ WARNING:\ .{0,40} (?: did\ NOT\ match | could\ not\ be\ read )
"""
# `KeyError: ...`, `java.io.IOException`, `Uncaught ...`, `[Errno 2]`.
_EXCEPTION = r"""
    (?: ^ | :\  | \|\  ) [\w.:\\$]{1,100}+ (?<=Error) (?: : | \ \[ )
  | (?: ^ | :\  | \|\  ) [\w.:\\$]{1,100}+ (?<=Exception) :
  | [a-z](?:Error|Exception) (?: :\  | \)$ )
  | ^[a-z][\w.]{1,100}\.[A-Z]\w{1,60}Exception$
  | \bException\ in\ thread\b | \b(?:Uncaught|Unhandled)(?:\ |Promise) | \bpanicked\ at\b
  | \[Errno\ -?\d | SQLSTATE\[ | \b[Dd]ied\ at\b
  | \(Errno::E[A-Z]{1,20}\)$                                                 # Ruby
  | \.p[lm]\ line\ \d{1,6} (?:,\ <[^>]{0,40}>\ \w{1,5}\ \d{1,12})? \.$       # Perl's `die`
"""
# The C library's words for a failed call, and the shells' for a failed command.
_SYSTEM_REASON = r"""
    (?: ^ | [:,-]\ {1,2} | [("] )
    (?i: no\ such\ \w+ | permission\ denied | access\ denied | operation\ not\ permitted
       | no\ space\ left | disk\ quota\ exceeded | read-only\ file\ system | file\ too\ large
       | (?:is|not)\ a\ directory | directory\ not\ empty | file\ exists | input/output\ error
       | too\ many\ (?:open|levels|connections) | (?:argument\ list|file\ name)\ too\ long
       | (?:device\ or\ resource|text\ file)\ busy | resource\ temporarily\ unavailable
       | connection\ (?:refused|reset|timed\ out) | operation\ timed\ out | broken\ pipe
       | no\ route\ to\ host | network\ is\ unreachable | name\ or\ service\ not\ known
       | out\ of\ memory | exec\ format\ error | no\ module\ named | database\ is\ locked
       | stale\ file\ handle | invalid\ argument
       | transport\ endpoint\ is\ not | i/o\ timeout | context\ deadline\ exceeded )
"""
# 401 is left out, since many clients wait for a 401 before they send their password.
_HTTP_FAILURE = r"""
    (?: ^ | [:>]\ | HTTP/[\d.]{1,3}\  ) (?:40[0345]|50\d)\ (?:File\ )?
    (?i: bad\ request | forbidden | not\ found | method\ not | internal\ server\ error
       | bad\ gateway | service\ (?:temporarily\ )?unavailable | gateway\ time )
"""
_BAD_INPUT = r"""
    \b (?i: read | write | i/o | crc | checksum | parse | syntax | decoding )\ error
        (?: $ | \ ?[:(] | \ (?:at|in|on|near)\b )
  | \b (?i:unexpected|premature)\ (?:end|EOF)\b | \b(?:ends|ended|closed)\ unexpectedly
  | \ is\ (?: not\ a\ valid | incorrect | invalid | corrupt(?:ed)? ) \b
  | \b (?i:checksum|hash\ sum)\ mismatch\b | \b[Bb]ad\ (?:magic|decrypt|password)\b
"""
_SHELL_COMPLAINT = r"""
    ^ (?: \S{0,200}sh:\ \d+ | [^\s:]{1,200}:\ (?:-c:\ )?line\ \d+ ) :\ \S    # job.sh: line 3: ...
  | :\ (?: (?:command\ )?not\ found$ | unbound\ variable | parameter\ (?:null\ or\ )?not\ set
         | [Bb]ad\ (?:substitution|interpreter|number) | [Ii]llegal\ (?:option|number)
         | (?:arithmetic\ )?[Ss]yntax\ error | unexpected\ operator | ambiguous\ redirect
         | (?:operator|expression)\ expected )
  | (?: ^ | :\ {1,8}\d{1,8}\  )
    (?:Killed|Terminated|Aborted|Segmentation\ fault|Bus\ error|Illegal\ instruction)
    (?: $ | \ \ | \ \(core )
  | \(core\ dumped\)
"""
# A message starts the line, or follows a program's name, a tag in brackets or a time.
_FAILURE_AT_START = r"""
    (?: ^ | [:\]]\ {1,2} | :\d\d\ (?:-\ )? )
    (?: (?i: cannot | can't | can\ not | could\ not | couldn't | unable\ to | failed\ to ) \ \w
      | [Ee]rror\ (?: \w{2,20}ing | \d+ | in | on | at | from | while | during | near | is
                    | occurred ) \b
      | (?:Got|An?)\ (?:\w{1,12}\ )?(?:error|errno) \b
      | (?:Failed|Failure|Exception) [:!] | Aborting[.!]?$
      | (?:Invalid|Unknown)\ [a-z]{1,20}:?\ ['"`-] )
"""
# `upload failed`, `exit status 2`, make's `*** ... Stop.`
_FAILURE_AT_END = r"""
    [\w)'"]\ (?:failed|Failed(?!:\ +\d)|(?<!expected\ )failure|aborted|timed\ out)
    (?: [.!]?$ | [:;!] | \ \( | ,\ [a-z] | \.\ | \ (?:with|for|after|because|due|to|on|at|in)\b )
  | \b (?:exit|exited\ with) (?:\ (?:code|status)):?\ [1-9]
  | \ (?: does\ not\ exist | doesn't\ exist | already\ exists | not\ found
         | is\ not\ set | (?:is|[Aa]uthentication)\ required ) [.!]?$
  | \*\*\*\ .{0,200} (?: Error\ \d | Stop\.$ )
"""
# Only right after a program's name are these words sure to be a complaint.
_PROGRAM_COMPLAINT = r"""
    ^ [a-z/.][\w./-]{0,100} :\ (?:[^:]{1,200}:\ ){0,2}
    (?: \(\d{1,3}\)\ [A-Z]                                                    # a code, as curl's
      | (?i:invalid|unrecognized|unknown|missing|unexpected|unterminated|not\ in|bad)\ [a-z`]
      | [^:]{0,200}\ not\ (?:found|recognized|overwritten|permitted|supported) $ )
  | ^ [Uu]sage:\ [a-z./] | \b[Tt]ry\ ['`"][^'"]{1,100}\ --help
"""
_QUIET_PROGRAM_SPEAKS = rf"^ (?:{'|'.join(QUIET_PROGRAMS.split())}) :\ \S"
_FAILURES_COUNTED = r"""
    (?<![\w.:/-]) [1-9]\d{0,8}\ (?:errors?|failed|failures?)
    (?: \.?$ | \.\  | [,;)] | \ (?:in|found|occurred)\b )
"""

# ---- What keeps a line from being an error

_MILD_SEVERITY = r"""
    (?<![^\s\[(<|:.]) (?:WARN|WARNING|NOTICE|INFO|DEBUG|TRACE|HINT|DEPRECATION) (?![^\s\])>|:])
  | (?i: (?<![\w/-]) (?:warn|notice|info|debug|hint|note|deprecated) : | warning\]?: )
  | [\[<:] (?i:warn|warning|notice|note|info|debug) \ {0,5} [\]>]
  | (?i: (?:level|severity|levelname|lvl) "?[=:]\ ?"? (?:warn|notice|info|debug|trace) )
  | ^[WN]:\ | ^npm\ (?:warn|notice)\b | ^(?:Note|Warning)\ \(Code\ \d
"""
# `0 errors`, `failed=0`, `error: none`. The rest of such a line is still judged.
_NOTHING_FAILED = r"""(?i:
    \b (?:0|no|zero|without) \ (?:\w{1,12}\ )? (?:errors?|failed|failures?) \b
  | \b (?:errors?|failed|failures?|fail|fatal|critical) [ :=]{1,30}
    (?: 0 | none | null | nil | <nil> | undefined | false | no | "" | '' | \[\] )
    (?= \.?$ | \ ?[,;)}|] | \ {1,9}\w{1,20}[:=] | \ \( )
)"""
_CARRIES_ON = r"""(?i:
    \b (?: retrying | will\ retry | trying\ again | falling\ back | using\ (?:the\ )?defaults?
         | ignoring | ignored | continuing | non-?fatal ) \b
)"""
_QUOTED_TEXT = r"""
    ^ (?:\*\ )? (?=\d{0,39}[a-f]) [0-9a-f]{7,40}\ (?!\ )   # a commit
  | ^ (?:HEAD\ is\ now\ at|Previous\ HEAD\ position\ was)\b
  | ^ \[\S{1,100}\ (?:\(root-commit\)\ )?[0-9a-f]{7,40}\]
  | ^ (?: ok\ \d | \#\ Subtest: | [✓✔]\  )                                        # a test's name
  | ^ .* \ \.\.\.\ (?:ok$|skipped\b)
  | ^ [-+]? [\w.]{0,40} (?i:level) \ ?[=:]\ ? \w+$                               # a setting
  | ^ \+{1,9}\                                                                  # set -x
  | ^ (?:INSERT|CREATE|SELECT|UPDATE|ALTER|COPY)\ (?!failed)                     # SQL
  | ^ (?:insert\ into|create\ table)\ | ^ \(\d+,
  | ^ [a-z_][a-z_.]{0,60}\(f?["'] .* \)[;,]?$                                    # a call
  | ^ (?:raise|throw|except|File)\ (?:new\ |"|[A-Z]|err)                        # source code
"""
# Programs that would rather have a terminal or an init system say so, and carry on.
_NO_TERMINAL = r"""
    ^ (?:debconf|dpkg-preconfigure|invoke-rc\.d|mesg|stty|tput):
  | ^ \S{0,20}sh:\ (?:\d+:\ )? (?: cannot\ set\ terminal | can't\ access\ tty )
"""
# What programs say on an ordinary day, in words that would otherwise count.
_ROUTINE_REMARK = r"""
    ^ old\ log\ \S+\ does\ not\ exist                                        # logrotate -v
  | ^ Can't\ use\ SSL_get_servername                                         # openssl s_client
  | ^ sudo:\ (?:unable\ to\ resolve\ host|setrlimit) | ^ Could\ not\ chdir\ to\ home
  | ^ xz:\ (?:Adjusted|Reduced|Filter\ chain|Using|Decompression\ will|\d+\ MiB\ of\ memory)
  | ^ Connecting\ to\ [^|]{1,200}\|[0-9a-f]{0,4}:                            # wget tries IPv4 next
  | ^ \*\ (?:connect\ to|Immediate\ connect)\                                # and so does curl -v
"""
# Perl's warnings end as its errors do, with `at job.pl line 3.` These are the common ones.
_PERL_WARNING = r"""
    ^ (?: Use\ of | Useless\ use | Wide\ character | Odd\ number | Scalar\ value | Deep\ recursion
        | (?:Argument|Name)\ ".{0,100}" | "(?:my|our)" | (?:Missing|Redundant)\ argument | Unescaped
        | Possible | Subroutine\ \S+\ redefined | .{1,100}\ is\ (?:deprecated|experimental) )
    \ .* \bline\ \d
"""
# A deeply indented line is a detail of the one above: a frame, a commit's message, a field.
_DEEP_INDENTS = ("    ", "\t")


@cache
def _compiled(*patterns: str) -> re.Pattern[str]:
    """Return one compiled pattern that matches whatever any of these does."""
    return re.compile("\n|".join(patterns), re.VERBOSE)


def reads_as_error(line: str) -> bool:
    """Return whether a line, stripped of colour codes, reads as an error.

    The first of these rules that applies decides:

    - Quoted text, routine remarks and deeply indented lines are never errors.
    - A few known warnings mean that the work failed, and so are errors.
    - If the line states a severity, such as ERROR or INFO, the first severity in it decides.
    - Wording such as "permission denied" makes an error, unless the line also says that the
      program carries on, as with "retrying".
    """
    text = line.strip()[:JUDGED_LENGTH]
    harmless = _compiled(_QUOTED_TEXT, _NO_TERMINAL, _ROUTINE_REMARK, _PERL_WARNING)
    if line.startswith(_DEEP_INDENTS) or harmless.match(text):
        return False
    if _compiled(_FAILURE_CALLED_A_WARNING).match(text):
        return True
    text = _compiled(_NOTHING_FAILED).sub("", text)
    severe = _compiled(_SEVERITY).search(text)
    mild = _compiled(_MILD_SEVERITY).search(text)
    if mild:
        return severe is not None and severe.start() < mild.start()
    if severe:
        return True
    wordings = _compiled(
        _EXCEPTION,
        _SYSTEM_REASON,
        _HTTP_FAILURE,
        _BAD_INPUT,
        _SHELL_COMPLAINT,
        _FAILURE_AT_START,
        _FAILURE_AT_END,
        _PROGRAM_COMPLAINT,
        _QUIET_PROGRAM_SPEAKS,
        _FAILURES_COUNTED,
    )
    return wordings.search(text) is not None and not _compiled(_CARRIES_ON).search(text)
