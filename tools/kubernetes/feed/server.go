package feed

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"

	"google.golang.org/protobuf/proto"

	"freeflow/kubernetes/pb"
)

const (
	version         = 1
	maxRequestBytes = 16 << 20
)

func send(connection net.Conn, reply *pb.Reply) error {
	reply.Version = version
	body, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, 4), reply)
	if err != nil {
		return err
	}
	binary.LittleEndian.PutUint32(body, uint32(len(body)-4))
	_, err = connection.Write(body)
	return err
}

func receive(connection net.Conn, request *pb.Request) error {
	var length uint32
	if err := binary.Read(connection, binary.LittleEndian, &length); err != nil {
		return err
	}
	if length > maxRequestBytes {
		return errors.New("the request is too long")
	}
	body := make([]byte, length)
	if _, err := io.ReadFull(connection, body); err != nil {
		return err
	}
	return proto.Unmarshal(body, request)
}

// Server answers on the orchestrator's socket.
type Server struct {
	Feed *Feed
	// StartPod returns the id of the pod's record, once the pod has its NIC.
	StartPod func(context.Context, *pb.PodStart) (string, error)
	// Problem says why the policy may be out of date.
	Problem func() error
}

// Serve returns when the context ends. It then hangs up on all, who try the next agent.
func (s Server) Serve(ctx context.Context, socket string) error {
	if err := os.RemoveAll(socket); err != nil {
		return err
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	if err := os.Chmod(socket, 0o600); err != nil {
		return err
	}
	for {
		connection, err := listener.Accept()
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		go s.converse(ctx, connection)
	}
}

func (s Server) converse(ctx context.Context, connection net.Conn) {
	defer connection.Close()
	defer context.AfterFunc(ctx, func() { connection.Close() })()
	for request := new(pb.Request); receive(connection, request) == nil; {
		if request.Version == version && request.GetFollow() != nil {
			s.Feed.follow(ctx, connection)
			return
		}
		reply, err := s.answer(ctx, request)
		if err != nil {
			reply = &pb.Reply{Error: err.Error()}
		}
		if ctx.Err() != nil || send(connection, reply) != nil {
			return
		}
	}
}

func (s Server) answer(ctx context.Context, request *pb.Request) (*pb.Reply, error) {
	if request.Version != version {
		return nil, errors.New("the node's agent is of another version; use the `freeflow` command in its pod")
	}
	reply, state := &pb.Reply{}, s.Feed.State()
	if problem := s.Problem(); problem != nil {
		reply.StoreProblem = problem.Error()
	}
	switch body := request.Body.(type) {
	case *pb.Request_StartPod:
		id, err := s.StartPod(ctx, body.StartPod)
		return &pb.Reply{Container: &pb.Container{Id: id}}, err
	case *pb.Request_GetPolicy:
		reply.Policy = state.Policy
	case *pb.Request_Describe:
		reply.Pid, reply.Containers, reply.Update = uint32(os.Getpid()), state.Containers(), state.UpdateFrom(nil)
		for _, host := range state.Hosts() {
			// Each router says for itself whether it is in step.
			reply.Hosts = append(reply.Hosts, &pb.HostState{Host: host, InTouch: true, HasRouter: true, HasPolicy: true})
		}
	default:
		return nil, errors.New("on Kubernetes, change the policy with `helm upgrade`, and nodes and pods with `kubectl`")
	}
	return reply, nil
}
