# The filters of jq that jaq lacks or defines in another way. A name with `_` in front is a helper,
# which is defined here or in natives.rs.

# The trees that rewrite.rs makes call these.
def _location: {file: "<top-level>", line: 1};
def _last_or_null(update): [update] | .[-1];
def _only_output(update):
  [update] | if length == 1 then .[0] else error("a step of `foreach` must have one output") end;

# jaq has these too. They stand here because most hooks call no others, and so are spared the time
# that it takes to parse jaq's library.
def true: 1 == 1;
def false: 1 == 0;
def null: [][0];
def empty: [][] as $nothing | .;
def not: if . then false else true end;
def select(condition): if condition then . else empty end;
def map(change): [.[] | change];

# Generators. `_count` and `_bound` check an argument and pass it on.
def _count: if . < 0 then error("a count must not be negative") end;
def _bound: if type != "number" then error("Range bounds must be numeric") end;
def limit($count; outputs): _limit($count | _count; outputs);
def skip($count; outputs): _skip($count | _count | floor; outputs);
def nth($index; outputs): first(skip($index; outputs));
def range($from; $to; $step):
  if $step == 0 then empty else _range($from | _bound; $to | _bound; $step | _bound) end;

# Paths.
def del(targets): delpaths([path(targets)]);
def pick(kept):
  . as $whole | reduce path(kept) as $path (null; setpath($path; $whole | getpath($path)));
def paths(wanted): path(.. | select(wanted)) | select(length > 0);
def walk(change):
  def step:
    if type == "array" then map(step) elif type == "object" then map_values(step) end | change;
  step;

# Streams.
def tostream:
  def events($path):
    if (type == "array" or type == "object") and length > 0 then
      keys_unsorted as $keys
      | ($keys[] as $key | .[$key] | events($path + [$key])), [$path + $keys[-1:]]
    else [$path, .] end;
  events([]);
def fromstream(events):
  foreach events as $event ({};
    if .is_whole then {} end
    | if $event | length == 2 then setpath(["value"] + $event[0]; $event[1]) end
    | .is_whole = ($event[0] | length) + ($event | length) == 2;
    select(.is_whole) | .value);
def truncate_stream(events):
  . as $depth | null | events | select(.[0] | length > $depth) | .[0] |= .[$depth:];

# Arrays and objects.
def reverse: if length == 0 then [] else _reverse end;
def sort_by(order): [group_by(order)[][]];
def transpose:
  . as $rows | [range(map(length) | max // 0) as $column | $rows | map(.[$column])];
def combinations:
  if length == 0 then [] else .[0][] as $first | [$first] + (.[1:] | combinations) end;
def flatten($depth):
  ($depth | _count) as $depth
  | [.[] | if type == "array" and $depth != 0 then flatten($depth - 1)[] end];
def flatten: flatten(infinite);
def from_entries:
  reduce .[] as $entry ({};
    . + ($entry
      | {(.key // .Key // .name // .Name): (if has("value") then .value else .Value end)}));
def IN(wanted): . as $value | any(wanted; . == $value);
def IN(values; wanted): any(values == wanted; .);
def INDEX(rows; name): reduce rows as $row ({}; .[$row | name | tostring] = $row);
def INDEX(name): INDEX(.[]; name);
def JOIN($index; rows; name): rows | [., $index[name]];
def JOIN($index; rows; name; combine): JOIN($index; rows; name) | combine;
def JOIN($index; name): [JOIN($index; .[]; name)];

# Strings and their formats.
def trimstr($edge): ltrimstr($edge) | rtrimstr($edge);
def toboolean:
  if . == true or . == "true" then true
  elif . == false or . == "false" then false
  else error("\(type) (\(tojson)) cannot be parsed as a boolean") end;
def _scalar:
  if type == "array" or type == "object"
  then error("\(type) (\(tojson)) is not valid in a row") end;
def _row(quote; $separator):
  if type != "array"
  then error("\(type) (\(tojson)) cannot be formatted as a row, only an array can") end
  | map(_scalar | if type == "string" then quote elif isnan then null end)
  | join($separator);
def _replace($old; $new): . / $old | join($new);
def @csv: _row("\"" + _replace("\""; "\"\"") + "\""; ",");
def _escape_tsv:
  _replace("\\"; "\\\\") | _replace("\t"; "\\t") | _replace("\r"; "\\r") | _replace("\n"; "\\n");
def @tsv: _row(_escape_tsv; "\t");
def @sh:
  [if type == "array" then .[] end
    | _scalar
    | if type == "string" then "'\(escape_sh)'" else tojson end]
  | join(" ");
def @urid:
  tostring
  | if test("%(?![0-9A-Fa-f]{2})"; null) then error("\(tojson) is not a valid uri encoding") end
  | decode_uri
  | if explode | any(. < 0) then error("a uri encoding is not valid UTF-8") end;
def format($name):
  if $name == "text" then @text elif $name == "json" then @json elif $name == "csv" then @csv
  elif $name == "tsv" then @tsv elif $name == "html" then @html elif $name == "uri" then @uri
  elif $name == "urid" then @urid elif $name == "sh" then @sh elif $name == "base64" then @base64
  elif $name == "base64d" then @base64d else error("\($name) is not a valid format") end;

# Regular expressions. A single argument is a pattern, or `[pattern, flags]`.
def _pattern: if type == "array" then .[0] end;
def _flags: if type == "array" then .[1] else null end;
def match($argument): match($argument | _pattern; $argument | _flags);
def capture($argument): capture($argument | _pattern; $argument | _flags);
def scan($pattern; $flags):
  match($pattern; "g" + $flags) | if .captures == [] then .string else [.captures[].string] end;
def split($pattern; $flags): _gaps_and_groups($pattern; "g" + $flags)[0];
def sub($pattern; replacement; $flags):
  _gaps_and_groups($pattern; $flags) as [$gaps, $groups]
  | ([$groups[] | [replacement]] | _splice($gaps)[]) // .;

# Numbers and times. Local time is UTC, because that is the sandbox's zone.
def have_decnum: true;
def have_literal_numbers: true;
def nearbyint: rint;
def scalb(number; exponent): ldexp(number; exponent);
def gamma: lgamma;
def isfinite: type == "number" and (isinfinite | not);
def localtime: gmtime;
def strflocaltime($format): strftime($format);
def todateiso8601: strftime("%Y-%m-%dT%H:%M:%SZ");

# The filters that jq implements in C. Their last argument is the outermost loop, so
# `pow(2, 3; 1, 2)` gives 2, 3, 4, 9. In jaq, the first argument is.
def setpath(steps; value): value as $value | _setpath(steps; $value);
def test(pattern; flags): flags as $flags | _test(pattern; $flags);
def match(pattern; flags): flags as $flags | _matches(pattern; $flags)[];
def capture(pattern; flags): flags as $flags | _gaps_and_groups(pattern; $flags)[1][];
def atan2(x; y): y as $y | _atan2(x; $y);
def copysign(x; y): y as $y | _copysign(x; $y);
def fdim(x; y): y as $y | _fdim(x; $y);
def fmax(x; y): y as $y | _fmax(x; $y);
def fmin(x; y): y as $y | _fmin(x; $y);
def fmod(x; y): y as $y | _fmod(x; $y);
def hypot(x; y): y as $y | _hypot(x; $y);
def jn(x; y): y as $y | _jn(x; $y);
def ldexp(x; y): y as $y | _ldexp(x; $y);
def nextafter(x; y): y as $y | _nextafter(x; $y);
def pow(x; y): y as $y | _pow(x; $y);
def remainder(x; y): y as $y | _remainder(x; $y);
def scalbln(x; y): y as $y | _scalbln(x; $y);
def yn(x; y): y as $y | _yn(x; $y);
def drem(x; y): y as $y | x as $x | _remainder($x; $y) | if . == 0 then _copysign(.; $x) end;
def fma(x; y; z): z as $z | y as $y | _fma(x; $y; $z);
