# The IAM roles that launcher.yaml names. Make them once for each account:
#
#   aws cloudformation deploy --template-file cluster/launcher-roles.yaml --stack-name raypipe \
#     --capabilities CAPABILITY_NAMED_IAM --parameter-overrides Bucket=my-bucket
AWSTemplateFormatVersion: "2010-09-09"
Parameters:
  Bucket: {Type: String, Description: The bucket that holds the jobs' inputs and outputs}
Resources:
  Data:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Roles: [{Ref: HeadRole}, {Ref: WorkerRole}] # the driver lists and commits files on the head
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - s3:ListBucket
              - s3:GetBucketLocation
              - s3:GetObject
              - s3:PutObject
              - s3:DeleteObject
              - s3:AbortMultipartUpload
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:s3:::${Bucket}
              - Fn::Sub: arn:${AWS::Partition}:s3:::${Bucket}/*
  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}
  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}
      ManagedPolicyArns: # as Ray's own default role has
        - Fn::Sub: arn:${AWS::Partition}:iam::aws:policy/AmazonEC2FullAccess
      Policies:
        - PolicyName: start-workers # an instance cannot be started with a role without this
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: iam:PassRole
                Resource: {"Fn::GetAtt": [WorkerRole, Arn]}
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: raypipe-head, Roles: [{Ref: HeadRole}]}
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: raypipe-worker, Roles: [{Ref: WorkerRole}]}
