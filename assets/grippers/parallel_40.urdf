<robot name="parallel_40">
  <link name="palm">
    <inertial>
      <mass value="0.5" />
      <inertia ixx="0.00045" iyy="0.00045" izz="0.00045" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0 0 -0.03" />
      <geometry>
        <box size="0.075 0.04 0.06" />
      </geometry>
    </collision>
  </link>
  <link name="finger_0">
    <inertial>
      <mass value="0.05" />
      <inertia ixx="4.5e-05" iyy="4.5e-05" izz="4.5e-05" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0.003 0 0.02" />
      <geometry>
        <box size="0.006 0.014 0.04" />
      </geometry>
    </collision>
  </link>
  <joint name="finger_0_joint" type="prismatic">
    <parent link="palm" />
    <child link="finger_0" />
    <origin xyz="-0.02 0 0" rpy="0 0 3.14159265" />
    <axis xyz="-1 0 0" />
    <limit lower="0" upper="0.02" effort="20" velocity="2" />
  </joint>
  <link name="finger_1">
    <inertial>
      <mass value="0.05" />
      <inertia ixx="4.5e-05" iyy="4.5e-05" izz="4.5e-05" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0.003 0 0.02" />
      <geometry>
        <box size="0.006 0.014 0.04" />
      </geometry>
    </collision>
  </link>
  <joint name="finger_1_joint" type="prismatic">
    <parent link="palm" />
    <child link="finger_1" />
    <origin xyz="0.02 0 0" rpy="0 0 6.28318531" />
    <axis xyz="-1 0 0" />
    <limit lower="0" upper="0.02" effort="20" velocity="2" />
    <mimic joint="finger_0_joint" multiplier="1" />
  </joint>
</robot>
