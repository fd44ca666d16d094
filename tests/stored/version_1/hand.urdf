<?xml version="1.0"?>
<robot name="hand">
<link name="palm"><inertial><mass value="0.1"/><inertia ixx="1e-4" iyy="1e-4" izz="1e-4" ixy="0" ixz="0" iyz="0"/></inertial><collision><origin xyz="0 0 -0.02"/><geometry><box size="0.11000000000000001 0.04 0.04"/></geometry></collision></link>
<link name="one"><inertial><mass value="0.1"/><inertia ixx="1e-4" iyy="1e-4" izz="1e-4" ixy="0" ixz="0" iyz="0"/></inertial><collision><origin xyz="0.005 0 0.03"/><geometry><box size="0.01 0.02 0.06"/></geometry></collision></link>
<link name="two"><inertial><mass value="0.1"/><inertia ixx="1e-4" iyy="1e-4" izz="1e-4" ixy="0" ixz="0" iyz="0"/></inertial><collision><origin xyz="-0.005 0 0.03"/><geometry><box size="0.01 0.02 0.06"/></geometry></collision></link>
<joint name="a" type="prismatic"><parent link="palm"/><child link="one"/><origin xyz="0 0 0" rpy="0 0 0"/><axis xyz="1 0 0"/><limit lower="0" upper="0.035" effort="0" velocity="0"/></joint>
<joint name="b" type="prismatic"><parent link="palm"/><child link="two"/><origin xyz="0.0 0 0" rpy="0 0 0"/><axis xyz="1 0 0"/><limit lower="-0.035" upper="0" effort="0" velocity="0"/></joint>
</robot>
