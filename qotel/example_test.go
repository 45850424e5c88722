package qotel_test

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/qferry/qferry/qotel"
	"github.com/qferry/qferry/qwptest"
	"github.com/qferry/qferry/sender"
)

func Example() {
	ctx := context.Background()
	srv, err := qwptest.Start()
	if err != nil {
		panic(err)
	}
	defer srv.Stop()
	s, err := sender.Connect(ctx, srv.Conf())
	if err != nil {
		panic(err)
	}
	defer s.Close(ctx)
	reader := sdkmetric.NewManualReader() // a service has one that exports
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))

	registration, err := qotel.RegisterSender(provider, s, attribute.String("sender", "trades"))
	if err != nil {
		panic(err)
	}
	defer func() { _ = registration.Unregister() }()

	err = s.Table("trades").Float64Column("price", 1.5).AtNow(ctx)
	if err := errors.Join(err, s.Drain(ctx)); err != nil {
		panic(err)
	}
	var collected metricdata.ResourceMetrics
	if err := reader.Collect(ctx, &collected); err != nil {
		panic(err)
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if m.Name == "qferry.rows_acked" {
			fmt.Println(m.Name, m.Data.(metricdata.Sum[float64]).DataPoints[0].Value)
		}
	}
	// Output: qferry.rows_acked 1
}
