<robot name="four_finger">
  <link name="palm">
    <inertial>
      <mass value="0.5" />
      <inertia ixx="0.00045" iyy="0.00045" izz="0.00045" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0 0 -0.03" />
      <geometry>
        <cylinder radius="0.055" length="0.06" />
      </geometry>
    </collision>
  </link>
  <link name="finger_0">
    <inertial>
      <mass value="0.05" />
      <inertia ixx="4.5e-05" iyy="4.5e-05" izz="4.5e-05" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0.005 0 0.05" />
      <geometry>
        <box size="0.01 0.014 0.1" />
      </geometry>
    </collision>
  </link>
  <joint name="finger_0_joint" type="revolute">
    <parent link="palm" />
    <child link="finger_0" />
    <origin xyz="-0.042 0 0" rpy="0 0 3.14159265" />
    <axis xyz="0 -1 0" />
    <limit lower="-0.180986451" upper="0.43344532" effort="20" velocity="2" />
  </joint>
  <link name="finger_1">
    <inertial>
      <mass value="0.05" />
      <inertia ixx="4.5e-05" iyy="4.5e-05" izz="4.5e-05" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0.005 0 0.05" />
      <geometry>
        <box size="0.01 0.014 0.1" />
      </geometry>
    </collision>
  </link>
  <joint name="finger_1_joint" type="revolute">
    <parent link="palm" />
    <child link="finger_1" />
    <origin xyz="0 -0.042 0" rpy="0 0 4.71238898" />
    <axis xyz="0 -1 0" />
    <limit lower="-0.180986451" upper="0.43344532" effort="20" velocity="2" />
  </joint>
  <link name="finger_2">
    <inertial>
      <mass value="0.05" />
      <inertia ixx="4.5e-05" iyy="4.5e-05" izz="4.5e-05" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0.005 0 0.05" />
      <geometry>
        <box size="0.01 0.014 0.1" />
      </geometry>
    </collision>
  </link>
  <joint name="finger_2_joint" type="revolute">
    <parent link="palm" />
    <child link="finger_2" />
    <origin xyz="0.042 0 0" rpy="0 0 6.28318531" />
    <axis xyz="0 -1 0" />
    <limit lower="-0.180986451" upper="0.43344532" effort="20" velocity="2" />
  </joint>
  <link name="finger_3">
    <inertial>
      <mass value="0.05" />
      <inertia ixx="4.5e-05" iyy="4.5e-05" izz="4.5e-05" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0.005 0 0.05" />
      <geometry>
        <box size="0.01 0.014 0.1" />
      </geometry>
    </collision>
  </link>
  <joint name="finger_3_joint" type="revolute">
    <parent link="palm" />
    <child link="finger_3" />
    <origin xyz="0 0.042 0" rpy="0 0 7.85398163" />
    <axis xyz="0 -1 0" />
    <limit lower="-0.180986451" upper="0.43344532" effort="20" velocity="2" />
  </joint>
</robot>
