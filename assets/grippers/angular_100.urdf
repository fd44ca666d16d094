<robot name="angular_100">
  <link name="palm">
    <inertial>
      <mass value="0.5" />
      <inertia ixx="0.00045" iyy="0.00045" izz="0.00045" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0 0 -0.03" />
      <geometry>
        <box size="0.09 0.05 0.06" />
      </geometry>
    </collision>
  </link>
  <link name="finger_0">
    <inertial>
      <mass value="0.05" />
      <inertia ixx="4.5e-05" iyy="4.5e-05" izz="4.5e-05" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0.005 0 0.045" />
      <geometry>
        <box size="0.01 0.02 0.09" />
      </geometry>
    </collision>
  </link>
  <joint name="finger_0_joint" type="revolute">
    <parent link="palm" />
    <child link="finger_0" />
    <origin xyz="-0.0325 0 0" rpy="0 0 3.14159265" />
    <axis xyz="0 -1 0" />
    <limit lower="-0.195691053" upper="0.36945913" effort="20" velocity="2" />
  </joint>
  <link name="finger_1">
    <inertial>
      <mass value="0.05" />
      <inertia ixx="4.5e-05" iyy="4.5e-05" izz="4.5e-05" ixy="0" ixz="0" iyz="0" />
    </inertial>
    <collision>
      <origin xyz="0.005 0 0.045" />
      <geometry>
        <box size="0.01 0.02 0.09" />
      </geometry>
    </collision>
  </link>
  <joint name="finger_1_joint" type="revolute">
    <parent link="palm" />
    <child link="finger_1" />
    <origin xyz="0.0325 0 0" rpy="0 0 6.28318531" />
    <axis xyz="0 -1 0" />
    <limit lower="-0.195691053" upper="0.36945913" effort="20" velocity="2" />
    <mimic joint="finger_0_joint" multiplier="1" />
  </joint>
</robot>
