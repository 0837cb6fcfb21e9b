//! The table of Sprig's and Helm's further functions. A name that begins with `must` is the same function here, since
//! none of them hides an error.

use gotmpl::Value;

use super::{
    Body, Error, Function, MANY, case, collections, decode, floats, json, json::Style, lenient, lists, maps, numbers,
    paths, regexes, strict, strings, text, types, versions, yaml,
};

/// A function that accepts a missing value only at one position.
const fn lenient_at(position: usize, mut function: Function) -> Function {
    function.lenient = position..position + 1;
    function
}

/// A function of a list and then of any values, which may be missing.
const fn of_list(name: &'static str, fewest: usize, most: usize, body: Body) -> Function {
    Function { lenient: 1..MANY, ..strict(name, fewest, most, body) }
}

pub(super) static FUNCTIONS: &[Function] = &[
    // The compiler replaces each call of `include`, so this body is only a fallback.
    lenient("include", 2, 2, |_| Err(Error::plain("include needs a name and a value"))),
    lenient("all", 0, MANY, |call| Ok(Value::Bool(call.arguments.iter().all(Value::is_truthy)))),
    lenient("any", 0, MANY, |call| Ok(Value::Bool(call.arguments.iter().any(Value::is_truthy)))),
    // Types
    lenient("kindOf", 1, 1, |call| call.give(types::kind_of(call.value(0)))),
    lenient("typeOf", 1, 1, |call| call.give(types::type_of(call.value(0)))),
    lenient_at(1, strict("kindIs", 2, 2, |call| types::is(call, types::kind_of))),
    lenient_at(1, strict("typeIs", 2, 2, |call| types::is(call, types::type_of))),
    lenient_at(1, strict("typeIsLike", 2, 2, |call| types::is(call, types::type_of))),
    lenient("deepEqual", 2, 2, types::deep_equal),
    strict("deepCopy", 1, 1, |call| Ok(call.value(0).clone())),
    strict("mustDeepCopy", 1, 1, |call| Ok(call.value(0).clone())),
    // Numbers
    strict("int64", 1, 1, |call| numbers::shift(call, 0)),
    strict("atoi", 1, 1, |call| call.string(0).and_then(|_| numbers::in_base(call, 10))),
    strict("toDecimal", 1, 1, |call| numbers::in_base(call, 8)),
    strict("biggest", 1, MANY, |call| numbers::fold(call, i64::max)),
    strict("float64", 1, 1, |call| floats::map(call, |number| number)),
    strict("addf", 0, MANY, |call| floats::fold(call, floats::Decimal::add)),
    strict("subf", 1, MANY, |call| floats::fold(call, floats::Decimal::subtract)),
    strict("mulf", 1, MANY, |call| floats::fold(call, floats::Decimal::multiply)),
    strict("divf", 1, MANY, |call| floats::fold(call, floats::Decimal::divide)),
    strict("add1f", 1, 1, floats::add_one),
    strict("maxf", 1, MANY, |call| floats::pick(call, f64::max)),
    strict("minf", 1, MANY, |call| floats::pick(call, f64::min)),
    strict("ceil", 1, 1, |call| floats::map(call, f64::ceil)),
    strict("floor", 1, 1, |call| floats::map(call, f64::floor)),
    strict("round", 2, 3, floats::round),
    // Strings
    text("cat", 0, MANY, strings::cat),
    text("repeat", 2, 2, strings::repeat),
    text("substr", 3, 3, strings::substr),
    text("abbrev", 2, 2, strings::abbrev),
    text("wrap", 2, 2, strings::wrap),
    text("wrapWith", 3, 3, strings::wrap),
    text("plural", 3, 3, strings::plural),
    text("split", 2, 2, strings::split),
    text("splitn", 3, 3, strings::split),
    text("nospace", 1, 1, |call| strings::map(call, |text| text.split_whitespace().collect())),
    text("title", 1, 1, |call| strings::map(call, case::title)),
    text("untitle", 1, 1, |call| strings::map(call, case::untitle)),
    strict("initials", 1, 1, |call| strings::map(call, case::initials)),
    strict("camelcase", 1, 1, |call| strings::map(call, case::camel)),
    strict("snakecase", 1, 1, |call| strings::map(call, |text| case::separated(text, '_'))),
    strict("kebabcase", 1, 1, |call| strings::map(call, |text| case::separated(text, '-'))),
    // Regular expressions
    strict("regexMatch", 2, 2, regexes::is_match),
    strict("mustRegexMatch", 2, 2, regexes::is_match),
    strict("regexFind", 2, 2, regexes::find),
    strict("mustRegexFind", 2, 2, regexes::find),
    strict("regexFindAll", 3, 3, regexes::find_all),
    strict("mustRegexFindAll", 3, 3, regexes::find_all),
    strict("regexReplaceAll", 3, 3, regexes::replace),
    strict("mustRegexReplaceAll", 3, 3, regexes::replace),
    strict("regexReplaceAllLiteral", 3, 3, regexes::replace_literally),
    strict("mustRegexReplaceAllLiteral", 3, 3, regexes::replace_literally),
    strict("regexSplit", 3, 3, regexes::split),
    strict("mustRegexSplit", 3, 3, regexes::split),
    strict("regexQuoteMeta", 1, 1, |call| strings::map(call, regexes::quote)),
    // Encodings
    lenient_at(0, text("mustToJson", 1, 1, json::to_json)),
    lenient_at(0, text("toRawJson", 1, 1, |call| json::styled(call, Style::Raw))),
    lenient_at(0, text("mustToRawJson", 1, 1, |call| json::styled(call, Style::Raw))),
    lenient_at(0, text("toPrettyJson", 1, 1, |call| json::styled(call, Style::Indented))),
    lenient_at(0, text("mustToPrettyJson", 1, 1, |call| json::styled(call, Style::Indented))),
    text("mustToYaml", 1, 1, yaml::to_yaml),
    text("fromJson", 1, 1, |call| decode::json(call).and_then(|value| decode::as_map(call, value))),
    text("mustFromJson", 1, 1, decode::json),
    text("fromJsonArray", 1, 1, |call| decode::json(call).and_then(|value| decode::as_list(call, value))),
    text("fromYaml", 1, 1, |call| decode::yaml(call).and_then(|value| decode::as_map(call, value))),
    text("fromYamlArray", 1, 1, |call| decode::yaml(call).and_then(|value| decode::as_list(call, value))),
    strict("b64dec", 1, 1, |call| decode::bytes(call, &data_encoding::BASE64)),
    strict("b32enc", 1, 1, strings::b32enc),
    strict("b32dec", 1, 1, |call| decode::bytes(call, &data_encoding::BASE32)),
    strict("sha1sum", 1, 1, strings::checksum::<sha1::Sha1>),
    strict("sha512sum", 1, 1, strings::checksum::<sha2::Sha512>),
    strict("adler32sum", 1, 1, |call| strings::map(call, |text| adler2::adler32_slice(text.as_bytes()).to_string())),
    // Lists
    lenient("tuple", 0, MANY, collections::list),
    strict("first", 1, 1, |call| Ok(call.list(0)?.first().cloned().unwrap_or(Value::Nil))),
    strict("mustFirst", 1, 1, |call| Ok(call.list(0)?.first().cloned().unwrap_or(Value::Nil))),
    strict("last", 1, 1, |call| Ok(call.list(0)?.last().cloned().unwrap_or(Value::Nil))),
    strict("mustLast", 1, 1, |call| Ok(call.list(0)?.last().cloned().unwrap_or(Value::Nil))),
    strict("rest", 1, 1, lists::rest),
    strict("mustRest", 1, 1, lists::rest),
    strict("initial", 1, 1, lists::initial),
    strict("mustInitial", 1, 1, lists::initial),
    of_list("push", 2, 2, collections::append),
    of_list("mustPush", 2, 2, collections::append),
    of_list("mustAppend", 2, 2, collections::append),
    of_list("prepend", 2, 2, lists::prepend),
    of_list("mustPrepend", 2, 2, lists::prepend),
    strict("reverse", 1, 1, lists::reverse),
    strict("mustReverse", 1, 1, lists::reverse),
    strict("uniq", 1, 1, lists::uniq),
    strict("mustUniq", 1, 1, lists::uniq),
    of_list("without", 1, MANY, lists::without),
    of_list("mustWithout", 1, MANY, lists::without),
    strict("compact", 1, 1, lists::compact),
    strict("mustCompact", 1, 1, lists::compact),
    strict("chunk", 2, 2, lists::chunk),
    strict("mustChunk", 2, 2, lists::chunk),
    lenient("mustHas", 2, 2, collections::has),
    text("mustSlice", 1, 4, collections::slice),
    strict("toStrings", 1, 1, lists::to_strings),
    strict("sortAlpha", 1, 1, lists::sort_alpha),
    strict("until", 1, 1, lists::until),
    strict("untilStep", 3, 3, lists::until_step),
    strict("seq", 1, 3, lists::seq),
    // Maps
    lenient_at(0, strict("get", 2, 2, maps::get)),
    lenient_at(2, strict("set", 3, 3, maps::put)),
    strict("unset", 2, 2, maps::omit),
    lenient_at(0, strict("pick", 1, MANY, maps::pick)),
    lenient_at(0, strict("omit", 1, MANY, maps::omit)),
    Function { lenient: 1..MANY, ..strict("pluck", 1, MANY, maps::pluck) },
    lenient("keys", 0, MANY, maps::keys),
    lenient("values", 1, 1, maps::values),
    lenient("mustMerge", 1, MANY, collections::merge),
    lenient("mergeOverwrite", 1, MANY, maps::merge_overwrite),
    lenient("mustMergeOverwrite", 1, MANY, maps::merge_overwrite),
    // Paths, addresses and versions
    text("base", 1, 1, |call| strings::map(call, paths::base)),
    text("dir", 1, 1, |call| strings::map(call, paths::dir)),
    text("clean", 1, 1, |call| strings::map(call, paths::clean)),
    text("ext", 1, 1, |call| strings::map(call, paths::ext)),
    strict("isAbs", 1, 1, |call| Ok(Value::Bool(call.string(0)?.starts_with('/')))),
    strict("urlParse", 1, 1, paths::parse_url),
    strict("semver", 1, 1, versions::parse),
    strict("semverCompare", 2, 2, versions::compare),
];
