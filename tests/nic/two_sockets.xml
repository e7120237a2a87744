<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x3" complete_nodeset="0x3" allowed_cpuset="0x3" allowed_nodeset="0x3">
    <object type="Package" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
      <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[10-2f]">
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[11-1f]" pci_busid="0000:10:01.0" pci_type="0604 [1000:c030] [0000:0000] 00">
          <object type="PCIDev" pci_busid="0000:11:00.0" pci_type="0207 [15b3:1021] [15b3:0000] 00"/>
          <object type="PCIDev" pci_busid="0000:12:00.0" pci_type="0207 [15b3:1021] [15b3:0000] 00"/>
          <object type="PCIDev" pci_busid="0000:13:00.0" pci_type="0207 [15b3:1021] [15b3:0000] 00"/>
          <object type="PCIDev" pci_busid="0000:14:00.0" pci_type="0207 [15b3:1021] [15b3:0000] 00"/>
        </object>
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[20-2f]" pci_busid="0000:10:02.0" pci_type="0604 [1000:c030] [0000:0000] 00">
          <object type="PCIDev" pci_busid="0000:21:00.0" pci_type="0207 [15b3:1021] [15b3:0000] 00"/>
          <object type="PCIDev" pci_busid="0000:22:00.0" pci_type="0207 [15b3:1021] [15b3:0000] 00"/>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2">
      <object type="NUMANode" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[80-9f]">
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[81-8f]" pci_busid="0000:80:01.0" pci_type="0604 [1000:c030] [0000:0000] 00">
          <object type="PCIDev" pci_busid="0000:81:00.0" pci_type="0207 [15b3:1021] [15b3:0000] 00"/>
        </object>
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[90-9f]" pci_busid="0000:80:02.0" pci_type="0604 [1000:c030] [0000:0000] 00">
          <object type="PCIDev" pci_busid="0000:91:00.0" pci_type="0207 [15b3:1021] [15b3:0000] 00"/>
        </object>
      </object>
    </object>
  </object>
</topology>
