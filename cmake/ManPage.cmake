# Writes minimoe.1: TEMPLATE, filled in with what PROGRAM's commands say to --help.
cmake_minimum_required(VERSION 3.22)

# An empty environment, or a build inside a Slurm step would start MPI.
function(read_help out)
    execute_process(COMMAND env -i "LD_LIBRARY_PATH=$ENV{LD_LIBRARY_PATH}"
                            ARGP_HELP_FMT=rmargin=2000,no-dup-args-note ${PROGRAM} ${ARGN} --help
                    OUTPUT_VARIABLE help COMMAND_ERROR_IS_FATAL ANY)
    set(${out} "${help}" PARENT_SCOPE)
endfunction()

function(to_roff out text)
    string(REPLACE "\\" "\\e" text "${text}")
    string(REGEX REPLACE "\n        +" " " text "${text}")
    string(REGEX REPLACE "\n  +((-., )?[^ \n]+) +" "\n.TP\n\\\\fB\\1\\\\fR\n\\\\&" text "${text}")
    string(REGEX REPLACE "\n ([^ \n][^\n]*):" "\n.SS \\1" text "${text}")
    string(REGEX REPLACE "\n([A-Z][a-z ]+:)" "\n.PP\n\\1" text "${text}")
    string(REPLACE "-" "\\-" text "${text}")
    set(${out} "${text}" PARENT_SCOPE)
endfunction()

# Adds a command to `commands`, and then those that it lists.
function(describe)
    string(JOIN " " name minimoe ${ARGN})
    read_help(help ${ARGN})
    string(REGEX MATCH "^Usage: ([^\n]*)\n(.*)" rest "${help}")
    set(usage "${CMAKE_MATCH_1}")
    set(rest "${CMAKE_MATCH_2}")
    string(REGEX REPLACE "\n+(  -h, --help|See minimoe)[^\n]*" "" rest "${rest}")
    string(TOUPPER "${name}" title)
    to_roff(usage "${usage}")
    string(APPEND commands ".SH ${title}\n.B ${usage}\n.PP")

    while(rest MATCHES "^\n*(([^\n]+\n)+)(.*)")
        set(rest "${CMAKE_MATCH_3}")
        string(REGEX REPLACE "\n$" "" paragraph "\n${CMAKE_MATCH_1}")
        # A group of options that several commands share is spelled out once.
        string(MD5 key "${paragraph}")
        get_property(owner GLOBAL PROPERTY owner_${key})
        if(owner AND paragraph MATCHES "^\n [^ \n][^\n]*:")
            set(paragraph "${CMAKE_MATCH_0}\nAs for ${owner}.")
        else()
            set_property(GLOBAL PROPERTY owner_${key} "${name}")
        endif()
        to_roff(paragraph "${paragraph}")
        string(APPEND commands "${paragraph}")
    endwhile()
    string(APPEND commands "\n")

    string(REGEX MATCHALL "\n  [a-z]+ " listed "${help}")
    foreach(word ${listed})
        string(STRIP "${word}" word)
        describe(${ARGN} ${word})
    endforeach()
    set(commands "${commands}" PARENT_SCOPE)
endfunction()

describe()
string(STRIP "${commands}" commands)
string(REGEX REPLACE "^\\.SH MINIMOE\n" ".SH SYNOPSIS\n" commands "${commands}")
file(READ ${TEMPLATE} template)
string(CONFIGURE "${template}" page @ONLY)
file(WRITE minimoe.1 "${page}")
