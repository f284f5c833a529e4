import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.nio.ByteBuffer;
import java.time.Instant;
import java.time.LocalDate;
import java.util.*;
import org.apache.avro.Conversion;
import org.apache.avro.Conversions;
import org.apache.avro.Schema;
import org.apache.avro.data.TimeConversions;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.specific.SpecificData;
import org.apache.avro.specific.SpecificRecordBase;
import org.apache.avro.util.Utf8;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.formats.avro.typeutils.GenericRecordAvroTypeInfo;

/** Edges of Avro's generic and specific records. */
public final class AvroJobs {
    private static final Schema PAYMENT = schema("payment.avsc");

    public enum Reason { LATE, BROKEN }

    /** What Avro's compiler makes of refund.avsc, without the builder and the accessors. */
    public static class Refund extends SpecificRecordBase {
        public static final Schema SCHEMA$ = schema("refund.avsc");
        private static final SpecificData MODEL$ = new SpecificData();

        static {
            MODEL$.addLogicalTypeConversion(new Conversions.DecimalConversion());
            MODEL$.addLogicalTypeConversion(new TimeConversions.TimestampMillisConversion());
            MODEL$.addLogicalTypeConversion(new TimeConversions.DateConversion());
        }

        public long id;
        public BigDecimal amount;
        public Instant at;
        public LocalDate day;
        public Reason reason;
        public List<String> notes;
        public String account;

        public Schema getSchema() { return SCHEMA$; }
        public SpecificData getSpecificData() { return MODEL$; }
        public Object get(int field) { return new Object[] {id, amount, at, day, reason, notes, account}[field]; }

        public Conversion<?> getConversion(int field) {
            return MODEL$.getConversionFor(SCHEMA$.getFields().get(field).schema().getLogicalType());
        }

        public void put(int field, Object value) {
            try {
                Refund.class.getField(SCHEMA$.getFields().get(field).name()).set(this, value);
            } catch (ReflectiveOperationException failure) {
                throw new IllegalStateException(failure);
            }
        }
    }

    static void build(Jobs jobs, String job) {
        TypeInformation<GenericRecord> generic = new GenericRecordAvroTypeInfo(PAYMENT);
        TypeInformation<Refund> specific = TypeInformation.of(Refund.class);
        switch (job) {
            case "avro-generic" -> jobs.edge(
                    job, generic, AvroJobs::payment, Types.STRING, p -> p.get("account").toString());
            case "avro-nested-key" -> jobs.edge(job, generic, AvroJobs::payment, Types.TUPLE(Types.STRING, Types.LONG),
                    p -> Tuple2.of(Objects.toString(((GenericRecord) p.get("merchant")).get("city"), null),
                            (Long) p.get("id")));
            case "avro-specific" -> jobs.edge(job, specific, AvroJobs::refund, Types.STRING, r -> r.account);
            case "avro-in-tuple" -> jobs.edge(job, Types.TUPLE(specific, Types.LIST(specific), Types.STRING),
                    id -> Tuple3.of(refund(id), List.of(refund(id + 1)).subList(0, (int) (id % 2)), Jobs.name(id)),
                    Types.STRING, t -> t.f2);
            default -> throw new IllegalArgumentException("there is no job " + job);
        }
    }

    private static Schema schema(String file) {
        try (InputStream text = AvroJobs.class.getResourceAsStream(file)) {
            return new Schema.Parser().parse(text);
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
    }

    private static Schema of(String field) {
        return PAYMENT.getField(field).schema();
    }

    private static GenericRecord merchant(long id) {
        GenericRecord merchant = new GenericData.Record(of("merchant"));
        merchant.put("number", (int) Jobs.mix(id));
        merchant.put("city", Jobs.sometimesNull(id, 1, Jobs.name(id + 1)));
        return merchant;
    }

    private static GenericRecord payment(long id) {
        long bits = Jobs.mix(id);
        long signed = id % 2 == 0 ? bits : -bits;
        Object method = new GenericData.EnumSymbol(of("method"), Jobs.pick(id, 1, "CARD", "SEPA", "CASH"));
        BigInteger cents = Jobs.pick(id, 2, BigInteger.ZERO, BigInteger.valueOf(128), BigInteger.valueOf(-129),
                BigInteger.valueOf(signed), BigInteger.ONE.subtract(BigInteger.TEN.pow(30)));
        GenericRecord payment = new GenericData.Record(PAYMENT);
        payment.put("id", id);
        payment.put("flag", id % 3 == 0);
        payment.put("count", (int) bits);
        payment.put("ratio", TypeJobs.someFloat(id));
        payment.put("score", Jobs.sometimesNull(id, 3, TypeJobs.someDouble(id)));
        payment.put("body", ByteBuffer.wrap(SqlJobs.someBytes(id)));
        payment.put("digest", new GenericData.Fixed(of("digest"), new byte[] {(byte) bits, 0, -1}));
        payment.put("method", method);
        payment.put("fallback", Jobs.sometimesNull(id, 4, method));
        payment.put("amount", ByteBuffer.wrap(cents.toByteArray()));
        payment.put("fee", new Conversions.DecimalConversion().toFixed(
                BigDecimal.valueOf(signed % Jobs.pick(id, 5, 100L, 10_000_000_000L), 4), of("fee"),
                of("fee").getLogicalType()));
        payment.put("token", new UUID(bits, signed).toString());
        payment.put("day", (int) (signed % 40_000));
        payment.put("clock", (int) (bits % 86_400_000));
        payment.put("fine_clock", bits % 86_400_000_000L);
        payment.put("at", signed % 4_000_000_000_000L);
        payment.put("fine_at", Jobs.sometimesNull(id, 6, signed % 4_000_000_000_000_000L));
        payment.put("local", signed % 4_000_000_000L * 1000);
        payment.put("fine_local", signed % 3_000_000_000_000_000L);
        payment.put("merchant", merchant(id));
        payment.put("detail", Jobs.pick(id, 7, null, Jobs.name(id), signed, merchant(id + 1), List.of(true, false)));
        // A count of 128 or more takes two bytes.
        payment.put("codes", Collections.nCopies(id % 40 == 7 ? 130 : (int) (id % 3), (int) -id));
        payment.put("others", TypeJobs.list(merchant(id + 2), null).subList(0, (int) (bits % 3)));
        payment.put("headers", TypeJobs.map(List.of(new Utf8("zoë"), new Utf8("")).subList(0, (int) (id % 3)),
                List.of(List.of(Jobs.name(id), ""), List.of())));
        payment.put("account", Jobs.name(id));
        return payment;
    }

    private static Refund refund(long id) {
        Refund refund = new Refund();
        refund.id = id;
        refund.amount = BigDecimal.valueOf(Jobs.mix(id) % 200_000 - 100_000, 2);
        refund.at = Instant.ofEpochMilli(1_700_000_000_000L + id);
        refund.day = Jobs.sometimesNull(id, 1, LocalDate.ofEpochDay(Jobs.mix(id) % 30_000));
        refund.reason = Jobs.pick(id, 2, Reason.values());
        refund.notes = List.of(Jobs.name(id + 1), "").subList(0, (int) (id % 3));
        refund.account = Jobs.name(id);
        return refund;
    }
}
