add_library(mm_test_support STATIC ranks.c)
target_link_libraries(mm_test_support PUBLIC mm_base)
