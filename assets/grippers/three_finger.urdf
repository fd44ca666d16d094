<robot name="three_finger">
  <link name="palm">
    <inertial>
      <mass value="0.5" />
      <inertia ixx="0.00045" iyy="0.00045" izz="0.00045" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0 0 -0.035" />
      <geometry>
        <box size="0.125 0.11 0.07" />
      </geometry>
    </collision>
  </link>
  <link name="finger_0_arm">
    <inertial>
      <mass value="0.05" />
      <inertia ixx="4.5e-05" iyy="4.5e-05" izz="4.5e-05" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0.006 0 0.036" />
      <geometry>
        <box size="0.012 0.022 0.072" />
      </geometry>
    </collision>
  </link>
  <link name="finger_0">
    <inertial>
      <mass value="0.03" />
      <inertia ixx="2.7e-05" iyy="2.7e-05" izz="2.7e-05" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0.006 0 0.024" />
      <geometry>
        <box size="0.012 0.022 0.048" />
      </geometry>
    </collision>
  </link>
  <joint name="finger_0_joint" type="revolute">
    <parent link="palm" />
    <child link="finger_0_arm" />
    <origin xyz="-0.0455 0 0" rpy="0 0 3.14159265" />
    <axis xyz="0 -1 0" />
    <limit lower="-0.274258613" upper="0.684059569" effort="20" velocity="2" />
  </joint>
  <joint name="finger_0_pad_joint" type="revolute">
    <parent link="finger_0_arm" />
    <child link="finger_0" />
    <origin xyz="0 0 0.072" rpy="0 0 0" />
    <axis xyz="0 -1 0" />
    <limit lower="-0.684059569" upper="0.274258613" effort="20" velocity="2" />
    <mimic joint="finger_0_joint" multiplier="-1" />
  </joint>
  <link name="finger_1_arm">
    <inertial>
      <mass value="0.05" />
      <inertia ixx="4.5e-05" iyy="4.5e-05" izz="4.5e-05" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0.006 0 0.036" />
      <geometry>
        <box size="0.012 0.022 0.072" />
      </geometry>
    </collision>
  </link>
  <link name="finger_1">
    <inertial>
      <mass value="0.03" />
      <inertia ixx="2.7e-05" iyy="2.7e-05" izz="2.7e-05" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0.006 0 0.024" />
      <geometry>
        <box size="0.012 0.022 0.048" />
      </geometry>
    </collision>
  </link>
  <joint name="finger_1_joint" type="revolute">
    <parent link="palm" />
    <child link="finger_1_arm" />
    <origin xyz="0.0455 -0.025 0" rpy="0 0 0" />
    <axis xyz="0 -1 0" />
    <limit lower="-0.274258613" upper="0.684059569" effort="20" velocity="2" />
  </joint>
  <joint name="finger_1_pad_joint" type="revolute">
    <parent link="finger_1_arm" />
    <child link="finger_1" />
    <origin xyz="0 0 0.072" rpy="0 0 0" />
    <axis xyz="0 -1 0" />
    <limit lower="-0.684059569" upper="0.274258613" effort="20" velocity="2" />
    <mimic joint="finger_1_joint" multiplier="-1" />
  </joint>
  <link name="finger_2_arm">
    <inertial>
      <mass value="0.05" />
      <inertia ixx="4.5e-05" iyy="4.5e-05" izz="4.5e-05" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0.006 0 0.036" />
      <geometry>
        <box size="0.012 0.022 0.072" />
      </geometry>
    </collision>
  </link>
  <link name="finger_2">
    <inertial>
      <mass value="0.03" />
      <inertia ixx="2.7e-05" iyy="2.7e-05" izz="2.7e-05" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0.006 0 0.024" />
      <geometry>
        <box size="0.012 0.022 0.048" />
      </geometry>
    </collision>
  </link>
  <joint name="finger_2_joint" type="revolute">
    <parent link="palm" />
    <child link="finger_2_arm" />
    <origin xyz="0.0455 0.025 0" rpy="0 0 0" />
    <axis xyz="0 -1 0" />
    <limit lower="-0.274258613" upper="0.684059569" effort="20" velocity="2" />
  </joint>
  <joint name="finger_2_pad_joint" type="revolute">
    <parent link="finger_2_arm" />
    <child link="finger_2" />
    <origin xyz="0 0 0.072" rpy="0 0 0" />
    <axis xyz="0 -1 0" />
    <limit lower="-0.684059569" upper="0.274258613" effort="20" velocity="2" />
    <mimic joint="finger_2_joint" multiplier="-1" />
  </joint>
</robot>
