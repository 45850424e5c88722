package qwptest

import (
	"crypto/sha1"
	"encoding/base64"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// upgradeReply is the answer to an upgrade request.
type upgradeReply struct {
	status  int
	headers []string // whole lines, as clients may mind their letter case
	body    string
}

func (r upgradeReply) bytes() []byte {
	b := fmt.Appendf(nil, "HTTP/1.1 %d %s\r\n", r.status, http.StatusText(r.status))
	for _, h := range r.headers {
		b = append(b, h+"\r\n"...)
	}
	if r.status != http.StatusSwitchingProtocols {
		b = fmt.Appendf(b, "Content-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n", len(r.body))
	}
	return append(b, "\r\n"+r.body...)
}

func answerUpgrade(req *http.Request, cfg config, f faults) upgradeReply {
	key := req.Header.Get("Sec-WebSocket-Key")
	role := "X-QuestDB-Role: " + string(cfg.role)
	switch {
	case f.refusal != 0:
		r := upgradeReply{status: f.refusal}
		if f.retryAfter > 0 {
			r.headers = []string{fmt.Sprintf("Retry-After: %d", (f.retryAfter+time.Second-1)/time.Second)}
		}
		return r
	case !cfg.authorizes(req):
		return upgradeReply{status: http.StatusUnauthorized, body: "Unauthorized"}
	case req.Method != http.MethodGet || req.URL.Path != "/write/v4" && req.URL.Path != "/api/v4/write":
		return upgradeReply{status: http.StatusNotFound, body: "Not Found"}
	case req.Header["Origin"] != nil:
		return upgradeReply{status: http.StatusBadRequest, body: "an Origin header is not allowed"}
	case !strings.EqualFold(req.Header.Get("Upgrade"), "websocket"):
		return upgradeReply{status: http.StatusBadRequest, body: "the Upgrade header must be websocket"}
	case !hasToken(req.Header.Get("Connection"), "upgrade"):
		return upgradeReply{status: http.StatusBadRequest, body: "the Connection header must contain upgrade"}
	case !validKey(key):
		return upgradeReply{status: http.StatusBadRequest, body: "Sec-WebSocket-Key must be 24 base64 characters"}
	case req.Header.Get("Sec-WebSocket-Version") != "13":
		return upgradeReply{status: http.StatusUpgradeRequired, headers: []string{"Sec-WebSocket-Version: 13"}}
	case !cfg.role.writable():
		return upgradeReply{status: http.StatusMisdirectedRequest, headers: []string{role}}
	}
	digest := sha1.Sum([]byte(key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11")) // RFC 6455, section 4.2.2
	r := upgradeReply{status: http.StatusSwitchingProtocols, headers: []string{
		"Upgrade: websocket", "Connection: Upgrade",
		"Sec-WebSocket-Accept: " + base64.StdEncoding.EncodeToString(digest[:]),
		"X-QWP-Version: 1", role,
	}}
	if limit, _ := cfg.sizeLimits(); limit > 0 {
		r.headers = append(r.headers, "X-QWP-Max-Batch-Size: "+strconv.Itoa(limit))
	}
	if cfg.grantsDurableAcks(req) {
		r.headers = append(r.headers, "X-QWP-Durable-Ack: enabled")
	}
	return r
}

func (c config) grantsDurableAcks(req *http.Request) bool {
	return c.durable && strings.EqualFold(req.Header.Get("X-QWP-Request-Durable-Ack"), "true")
}

func (c config) authorizes(req *http.Request) bool {
	if username, password, ok := req.BasicAuth(); ok && c.username != "" {
		return username == c.username && password == c.password
	}
	if c.token != "" {
		return req.Header.Get("Authorization") == "Bearer "+c.token
	}
	return c.username == ""
}

func hasToken(list, token string) bool {
	for t := range strings.SplitSeq(list, ",") {
		if strings.EqualFold(strings.TrimSpace(t), token) {
			return true
		}
	}
	return false
}

func validKey(key string) bool {
	_, err := base64.StdEncoding.DecodeString(key)
	return len(key) == 24 && err == nil
}
