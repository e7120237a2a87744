#!/usr/bin/env bash
# Packs a finished build, and checks the tarball's contents and the .deb. Usage: archives.sh BUILD
# shellcheck source=tests/package/checks.sh
source "$(dirname "$0")/checks.sh"
build=$(cd "$1" && pwd -P)
prefix="$work/moved prefix"

pack() {
    quietly cpack -G "$1" --config "$build/CPackConfig.cmake" -B "$work/packed"
}

# comes_back STATUS WORD...: each rank lives to print its own line, and nothing else is printed.
comes_back() {
    local status=0 said
    said=$(example/own_experts "${@:2}" 2>&1) || status=$?
    [[ $status == "$1" && $(grep -o '^rank [01]' <<<"$said" | sort | xargs) == "rank 0 rank 1" &&
        $(wc -l <<<"$said") == 2 ]] || fail "own_experts ${*:2} ended with $status and: $said"
}

check_failures() {
    step "Each kind of failure comes back to the caller, in silence"
    comes_back 0 p2p
    comes_back 1 gda inject=corrupt
    comes_back 2 pigeon
    comes_back 3 gda nic=no-such-nic
    comes_back 4 proxy inject=bad-key
}

check_man_page() {
    step "The man page has the options of every command"
    local page=$prefix/share/man/man1/minimoe.1 program=$prefix/bin/minimoe words
    {
        "$program" --help | sed -n 's/^  \([a-z][a-z]*\) .*/\1/p'
        "$program" micro --help | sed -n 's/^  \([a-z][a-z]*\) .*/micro \1/p'
    } | while read -ra words; do
        grep -qix ".SH minimoe ${words[*]}" "$page" || fail "it lacks ${words[*]}"
        "$program" "${words[@]}" --help
    done | sed -nE 's/^ {2,6}(-., )?(--[a-z-]+).*/\2/p' | sort -u >helped
    [[ -s helped ]] || fail "--help names no option"
    sed 's/\\-/-/g' "$page" | sed -nE 's/^\\fB(-., )?(--[a-z-]+).*/\2/p' | sort -u >paged
    diff <(grep -vx -- --help helped) <(grep -vx -- --version paged)
}

check_deb() {
    step "The .deb has the same files, and names what it needs"
    pack DEB
    dpkg-deb --extract "$work"/packed/*.deb deb
    diff <(cd deb/usr && find . ! -type d | sort) <(cd "$prefix" && find . ! -type d | sort)
    [[ $(dpkg-deb --field "$work"/packed/*.deb Depends) == *libc6* ]] || fail "it needs nothing"
}

step "Pack and unpack the tarball"
pack TGZ
tar -xzf "$work"/packed/*.tar.gz -C "$work"
check_prefix "$work"/minimoe-*
if { readelf --dynamic "$prefix/bin/minimoe" "$(library_of "$prefix")" &&
    grep -rI '' "$prefix"/lib*; } | grep -F -e "$checkout/" -e "$build"; then
    fail "the above leads back to the checkout"
fi
check_failures
check_man_page
if command -v dpkg-shlibdeps >/dev/null; then
    check_deb
else
    echo "skipped: the .deb, since there is no dpkg-shlibdeps"
fi
