add_library(mm_transport STATIC launch.c peers.c settings.c transport.c p2p/window.c)
target_link_libraries(mm_transport PUBLIC mm_base PRIVATE PkgConfig::hwloc)
