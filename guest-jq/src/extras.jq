# Filters that jq has and jaq's library lacks.
def IN(values): . as $wanted | any(values; . == $wanted);
def IN(inputs; values): any(inputs | IN(values); .);
def INDEX(rows; name): reduce rows as $row ({}; .[$row | name | tostring] = $row);
def INDEX(name): INDEX(.[]; name);
def @csv: map(if isstring then "\"" + (split("\"") | join("\"\"")) + "\"" elif . == null then "" else tostring end) | join(",");
def @tsv: map(if . == null then "" else tostring end | gsub("\\\\"; "\\\\") | gsub("\t"; "\\t") | gsub("\r"; "\\r") | gsub("\n"; "\\n")) | join("\t");
