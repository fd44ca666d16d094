<robot name="parallel_140">
  <link name="palm">
    <inertial>
      <mass value="0.5" />
      <inertia ixx="0.00045" iyy="0.00045" izz="0.00045" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0 0 -0.035" />
      <geometry>
        <box size="0.125 0.075 0.07" />
      </geometry>
    </collision>
  </link>
  <link name="finger_0_arm">
    <inertial>
      <mass value="0.05" />
      <inertia ixx="4.5e-05" iyy="4.5e-05" izz="4.5e-05" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0.006 0 0.042" />
      <geometry>
        <box size="0.012 0.027 0.084" />
      </geometry>
    </collision>
  </link>
  <link name="finger_0">
    <inertial>
      <mass value="0.03" />
      <inertia ixx="2.7e-05" iyy="2.7e-05" izz="2.7e-05" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0.004 0 0.028" />
      <geometry>
        <box size="0.008 0.027 0.056" />
      </geometry>
    </collision>
    <collision>
      <origin xyz="0.008 0 0.014" />
      <geometry>
        <box size="0.012 0.029 0.028" />
      </geometry>
    </collision>
  </link>
  <joint name="finger_0_joint" type="revolute">
    <parent link="palm" />
    <child link="finger_0_arm" />
    <origin xyz="-0.0385 0 0" rpy="0 0 3.14159265" />
    <axis xyz="0 -1 0" />
    <limit lower="-0.384396774" upper="0.476119061" effort="20" velocity="2" />
  </joint>
  <joint name="finger_0_pad_joint" type="revolute">
    <parent link="finger_0_arm" />
    <child link="finger_0" />
    <origin xyz="0 0 0.084" rpy="0 0 0" />
    <axis xyz="0 -1 0" />
    <limit lower="-0.476119061" upper="0.384396774" effort="20" velocity="2" />
    <mimic joint="finger_0_joint" multiplier="-1" />
  </joint>
  <link name="finger_1_arm">
    <inertial>
      <mass value="0.05" />
      <inertia ixx="4.5e-05" iyy="4.5e-05" izz="4.5e-05" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0.006 0 0.042" />
      <geometry>
        <box size="0.012 0.027 0.084" />
      </geometry>
    </collision>
  </link>
  <link name="finger_1">
    <inertial>
      <mass value="0.03" />
      <inertia ixx="2.7e-05" iyy="2.7e-05" izz="2.7e-05" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0.004 0 0.028" />
      <geometry>
        <box size="0.008 0.027 0.056" />
      </geometry>
    </collision>
    <collision>
      <origin xyz="0.008 0 0.014" />
      <geometry>
        <box size="0.012 0.029 0.028" />
      </geometry>
    </collision>
  </link>
  <joint name="finger_1_joint" type="revolute">
    <parent link="palm" />
    <child link="finger_1_arm" />
    <origin xyz="0.0385 0 0" rpy="0 0 6.28318531" />
    <axis xyz="0 -1 0" />
    <limit lower="-0.384396774" upper="0.476119061" effort="20" velocity="2" />
    <mimic joint="finger_0_joint" multiplier="1" />
  </joint>
  <joint name="finger_1_pad_joint" type="revolute">
    <parent link="finger_1_arm" />
    <child link="finger_1" />
    <origin xyz="0 0 0.084" rpy="0 0 0" />
    <axis xyz="0 -1 0" />
    <limit lower="-0.476119061" upper="0.384396774" effort="20" velocity="2" />
    <mimic joint="finger_0_joint" multiplier="-1" />
  </joint>
</robot>
